"""Block traces, as their tools write them and as people save them, and mixes of sizes."""

import gzip
import subprocess

import pytest

import nvmeopf
from nvmeopf import InputError
from nvmeopf.experiment.inputs.traces import Kind, TracedIo, read_trace
from nvmeopf.experiment.runner import make_plan
from nvmeopf.results.folder import ResultFolder

READ, WRITE = TracedIo(0, Kind.READ, 8192, 4096), TracedIo(2_000_000, Kind.WRITE, 0, 65536)
IOLOG_2 = """\
fio version 2 iolog
/a file add
/a file open
/a file read 8192 4096
/a file wait 2000 0
/a file write 0 65536
/a file close
"""
IOLOG_3 = "fio version 3 iolog\n9 f add\n50 f read 8192 4096\n2050 f write 0 65536\n"
BLKPARSE = """\
Input file sda.blktrace.0 added
  8,0    3        1     0.500000000   697  Q   R 16 + 8 [db]
  8,0    3        2     0.500001000   697  D   R 16 + 8 [db]
  8,0    3        0     0.500002000     0  m   N bfq697 insert_request
  8,0    3        3     0.501000000   697  Q   R 36 (12 00 00 00 24 00 ..) [smartctl]
  8,0    1        1     0.502000000    12  Q  WS 0 + 128 [kworker/1:1 x]
CPU1 (8,0):
 Reads Queued:           0,        0KiB\t Writes Queued:           1,       64KiB
"""
MSR = "128166372003061629,hm,1,Read,8192,4096,1331\n128166372003081629,hm,1,Write,0,65536,90\n"
MSR_HEADER = "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime\n"
BRIEF = {"seconds": 0.5, "warmup": 0, "repeats": 1, "device": {"size": "16MiB"}}


def read(tmp_path, content, name="trace"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_trace(str(tmp_path / name)))


@pytest.mark.parametrize(
    "text",
    [
        IOLOG_2,
        IOLOG_3,
        BLKPARSE,
        BLKPARSE.replace(" D ", " C ").replace(" Q ", " D "),
        MSR,
        MSR_HEADER + MSR,
    ],
)
def test_every_format_gives_the_same_ios_however_it_is_saved(tmp_path, text):
    assert read(tmp_path, text) == [READ, WRITE]
    assert read(tmp_path, "\ufeff" + text.replace("\n", " \r\n\r\n")) == [READ, WRITE]
    assert read(tmp_path, gzip.compress(text.encode()), "trace.gz") == [READ, WRITE]


def test_blkparses_flushes_discards_and_fua_are_kept(tmp_path):
    events = ["FWS [jbd2]", "FN [jbd2]", "FWFS 8 + 8 [jbd2]", "DS 0 + 16 [fstrim]"]
    found = read(tmp_path, "".join(f"8,0 0 1 0.000000000 1 Q {each}\n" for each in events))
    flush = TracedIo(0, Kind.FLUSH)
    rest = [TracedIo(0, Kind.WRITE, 4096, 4096, fua=True), TracedIo(0, Kind.TRIM, 0, 8192)]
    assert found == [flush, flush, flush, *rest]


def test_a_log_that_fio_writes_has_its_rate(tmp_path):
    options = "--name=a --filename=data --size=400k --rate_iops=500 --write_iolog=log"
    subprocess.run(["fio", *options.split()], cwd=tmp_path, check=True, capture_output=True)
    found = list(read_trace(str(tmp_path / "log")))
    assert [each.offset for each in found] == list(range(0, 400 * 1024, 4096))
    assert 0.1e9 < found[-1].time_ns < 20e9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IOLOG_3 + "9 f raed 0 1\n", "line 5: it is not a file's name and an action"),
        (IOLOG_3 + "9 f read -1 1\n", "line 5: its offset is not a whole number"),
        (BLKPARSE.replace("0 + 128", "0 +"), "line 6: it has no `sector . sectors`"),
        (MSR + "128166372003081630,hm,1,Wri", "line 3: it does not have the columns"),
        (MSR.replace("128166372003061629", "1.28166E+17"), "line 1: a spreadsheet has rounded"),
        (MSR.replace("65536", "9" * 12), "line 2: its length is more than any one I/O has"),
        (MSR.replace(",", ";"), "line 1: .* with commas between its columns"),
        (MSR.replace("128166372003081629", "#VALUE!"), "line 2: its timestamp is not a whole"),
        (MSR_HEADER.replace("Offset,Size", "Size,Offset") + MSR, "line 1: .* have the columns"),
        (MSR.encode("utf-16"), "is binary or UTF-16"),
        (MSR_HEADER, "has no read, write, trim or flush"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.slow
def test_a_trace_is_offered_at_its_own_times_or_faster(tmp_path):
    # A lap takes 4 ms. Its write is far past the volume's end, and goes in two commands.
    lines = [
        "0 f read 513 512",
        f"1000 f write {2**40} 262144",
        "2000 f sync 0 0",
        "3000 f trim 0 8192",
    ]
    (tmp_path / "trace").write_text("\n".join(["fio version 3 iolog", *lines]))
    experiment = {
        "tenants": {"db": {"class": "latency", "trace": tmp_path / "trace"}},
        "sweep": {"tenants.db.trace_speed": [1, "4x", 100_000, "max"]},
    }
    frame = nvmeopf.load(nvmeopf.run(experiment | BRIEF, tmp_path / "out"))
    assert list(frame["offered_iops"][:3]) == pytest.approx([1333, 5333, 1333e5], rel=0.02)
    assert frame["saturated"][2]
    assert frame["offered_iops"].isna()[3]
    assert list(frame["bytes_per_s"] / frame["iops"]) == pytest.approx([266240 / 5] * 4, rel=0.05)
    assert set(frame["pattern"]) == {"trace"}


def test_only_the_part_of_a_trace_that_the_run_reaches_is_read(tmp_path):
    (tmp_path / "trace").write_text(IOLOG_3 + "9000000 f read 0 4096\nbad\n")
    experiment = {"tenants": {"db": {"class": "latency", "trace": tmp_path / "trace"}}} | BRIEF
    assert nvmeopf.dry_run(experiment).points == 1
    with pytest.raises(InputError, match="line 6"):
        nvmeopf.dry_run(experiment | {"seconds": 10})


@pytest.mark.parametrize(
    "keys", [{}, {"tool": "fio", "stack": "local", "device": {"kind": "file"}}]
)
def test_a_mix_of_sizes_has_its_mean(tmp_path, keys):
    group = {"class": "throughput", "pattern": "randrw", "io_size": "4k/75: 64KiB/", "depth": 8}
    nvmeopf.run({"tenants": {"tc": group}} | BRIEF | keys, tmp_path)
    run = ResultFolder(tmp_path).read()
    result = run.measurements[0].tenants[0]
    assert run.record.points[0].tenants[0].io_size == 19456
    # Five standard errors.
    assert result.bytes_per_io == pytest.approx(19456, abs=133_000 / result.latency.samples**0.5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"io_size": "4k/50:8k/40"}, "io_size: the percentages must come to 100, not 90"),
        ({"io_size": "4k/50:5k/50"}, "io_size: must be a multiple of 4KiB"),
        ({"io_size": "4k/50,8k/50"}, "io_size: a mix has colons between its sizes"),
        ({"trace": "t", "rate": 5}, "rate: has no place beside `trace`"),
        ({"trace": "t", "trace_speed": 0}, "trace_speed: must be greater than or equal to 0.001"),
        ({"command": "true"}, "command: needs tool: command"),
        ({"job_file": "a.fio"}, "job_file: needs tool: fio"),
    ],
)
def test_a_workload_that_cannot_be_made_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_plan({"tenants": {"tc": {"class": "throughput"} | keys}})
