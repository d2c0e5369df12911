"""target restart --outdated"""

from tests.copies.support import contents, fill
from tests.support.home import model_device, target_spec
from tests.support.relaunch import outdate


def test_it_restarts_only_the_outdated_and_their_hosts_go_on(new_home):
    home = new_home().up(t=target_spec(), u=target_spec(), v=target_spec())
    data = fill(tenant := home.add(target="v"))
    before = outdate(home, "t", "v")
    assert home.json("target", "restart", "--outdated")["restarted"] == ["t", "v"]
    after = outdate(home)
    assert [name for name in before if before[name] != after[name]] == ["t", "v"]
    assert contents(tenant) == data
    assert "No target runs an older" in home.invoke("target", "restart", "--outdated").output


def test_it_stops_at_the_first_that_does_not_come_back(new_home):
    home = new_home().up(t=target_spec(), u=target_spec())
    home.add(target="t")
    before = outdate(home, "t", "u")
    (home.path / "devices/t/d.img").rename(home.path / "elsewhere")
    done = home.cluster.restart_outdated()
    assert (done.restarted, done.left) == ([], ["u"])
    assert done.problem.startswith("t did not come back whole: device t/d")
    assert home.daemon("u").pid == before["u"]


def test_it_leaves_a_target_whose_data_a_restart_would_lose(new_home):
    home = new_home().up(t=target_spec(m=model_device()))
    data = fill(tenant := home.add(device="t/m"))
    outdate(home, "t")
    assert "would empty" in home.cluster.restart_outdated().skipped["t"]
    assert contents(tenant) == data
