"""Every shipped experiment and notebook, for real, at the smallest scale."""

import nbclient
import nbformat
import pytest

import nvmeopf
from nvmeopf.experiment.catalog import document_of, shipped_experiments
from nvmeopf.experiment.runner import make_plan
from nvmeopf.paths import shipped

SIGNATURES = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}
# They need root and the kernel's NVMe modules, so tests/vm/test_run_kernel.py runs them.
THROUGH_THE_KERNEL = [name for name in shipped_experiments() if name.startswith("kernel-")]
# And h5bench is in no registry, so tests/files/test_h5bench.py runs these where it is installed.
ELSEWHERE = [*THROUGH_THE_KERNEL, "figure9-nodes", "figure9-ranks"]
# Its deepest queues take longer to fill than the smoke scale lasts, so it has a test of its own.
ELSEWHERE += ["grid"]
FAIR = [name for name in shipped_experiments() if name.startswith("fair-")]
LONG = ["figure8-tenants", "figure8-nodes", "stock-tuning", "window-check", "shm", "bypass"]
LONG += ["figure6-window", "figure6-completions", "figure7", "2-paper-figures"]
LONG += ["tune", "gimbal-utilisation", "gimbal-fairness", "gimbal-latency"]
LONG += ["gimbal-changing-load", "gimbal-interference", "rivals-tuning", "load-knee"]
LONG += ["gimbal-ycsb", "ycsb-beside-writer", "5-rocksdb", "gimbal-congestion"]
LONG += ["figure6-link", "3-choosing-a-window", "4-hdf5"]
LONG += [
    "neighbours",
    "disk-headline",
    "variants",
    "copied-reads",
    "p99-curve",
    "elsewhere",
    "perf",
    "generator",
    "tenants",
    "scaling",
    "plain-hosts",
    "tls",
    *FAIR,
]
LONG += [name for name in shipped_experiments() if "oaf" in name]


def case(value, name):
    return pytest.param(value, id=name, marks=[pytest.mark.slow] if name in LONG else [])


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Shared, so that the notebooks resume the experiments and do not repeat them."""
    return tmp_path_factory.mktemp("shipped")


@pytest.mark.parametrize("name", THROUGH_THE_KERNEL)
def test_a_kernel_experiment_has_a_plan_at_every_scale(name):
    found = [nvmeopf.dry_run(name, scale=scale) for scale in ("smoke", "quick", "full")]
    assert 0 < found[0].points < found[1].points == found[2].points
    assert found[1].seconds < 900 < found[2].seconds


@pytest.mark.parametrize(
    "name", [case(name, name) for name in shipped_experiments() if name not in ELSEWHERE]
)
def test_an_experiment_runs_and_draws_its_figures(name, work):
    result = nvmeopf.run(name, work / "results" / f"{name}-smoke", scale="smoke")
    frame = nvmeopf.load(result)
    assert result.invalid == []
    assert (frame.groupby("point")["bytes_per_s"].sum() > 0).all()
    figures = result.path / "figures"
    drawn = {file.stem for file in figures.iterdir()}
    assert drawn
    assert drawn >= set(make_plan(name).figures)
    for figure in drawn:
        for suffix, signature in SIGNATURES.items():
            assert (figures / f"{figure}.{suffix}").read_bytes().startswith(signature)


@pytest.mark.parametrize("name", [name for name in shipped_experiments() if "figure" in name])
def test_the_papers_figures_have_both_scales_and_its_own_algorithm(name):
    paper, quick = (make_plan(name, scale) for scale in (None, "quick"))
    assert (paper.repeats, paper.points[0].setup.seconds) == (5, 10)
    assert nvmeopf.dry_run(name, scale="quick").seconds < 600
    for plan in (paper, quick):
        assert any(point.setup.execute == "on_drain" for point in plan.points)


@pytest.mark.parametrize("figure", ["utilisation", "fairness", "latency", "changing-load"])
def test_gimbals_figures_have_all_four_schedulers_and_stock(figure):
    name = f"gimbal-{figure}"
    for scale in (None, "quick"):
        series = {
            (each.setup.stack, each.setup.scheduler) for each in make_plan(name, scale).points
        }
        ours = {("opf", each) for each in ("fair", "reflex", "parda", "flashfq")}
        assert series >= {("stock", "none"), *ours}
    assert nvmeopf.dry_run(name, scale="quick").seconds < 600


@pytest.mark.parametrize("name", [name for name in shipped_experiments() if "oaf" in name])
def test_the_adaptive_fabrics_figures_have_a_plan_at_both_scales(name):
    full, quick = (nvmeopf.dry_run(name, scale=scale) for scale in ("full", "quick"))
    assert full.points == quick.points > 1
    assert quick.seconds < 600


@pytest.mark.slow
def test_the_grids_shallow_points_run_and_draw_its_figures(tmp_path):
    grid = document_of("grid").data
    result = nvmeopf.run(grid | {"cases": grid["cases"][:8]}, tmp_path, scale="smoke")
    assert result.invalid == []
    assert {"reads", "writes"} <= {file.stem for file in (tmp_path / "figures").iterdir()}


def test_the_fairness_benchmarks_use_the_fair_scheduler():
    plans = [make_plan(name) for name in FAIR]
    assert plans
    assert all(any(point.setup.scheduler == "fair" for point in plan.points) for plan in plans)


@pytest.mark.parametrize(
    "path", [case(path, path.stem) for path in sorted(shipped("notebooks").glob("*.ipynb"))]
)
def test_a_notebook_runs_and_shows_figures(path, work, monkeypatch):
    monkeypatch.setenv("NVMEOPF_SCALE", "smoke")
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": work}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
