"""External data, streaming, and what a fault in mid-write leaves behind."""

import itertools
import os
import resource
import shutil
import sys
import tracemalloc
from contextlib import contextmanager

import onnx
import pytest

from folder import files
from folder.errors import ModelError, UsageError
from folder.files import replace, saving
from tests.files.models import external, model_of, node, run, weight, weighted, write


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def save_pair(path, start=0):
    return files.save(files.from_proto(weighted(start)), path, external_data=True)


@contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def test_the_layout_follows_the_input(tmp_path):
    pair = save_pair(tmp_path / "in.onnx")
    assert pair.size == sum(map(len, contents(tmp_path).values()))
    model = files.load(tmp_path / "in.onnx")
    assert files.source_size(model) == pair.size
    assert files.source_size(files.from_proto(weighted())) is None
    assert files.save(model, tmp_path / "a.onnx").data_files == (tmp_path / "a.onnx.data",)
    assert files.save(model, tmp_path / "b.onnx", external_data=False).data_files == ()
    assert files.save(files.load(tmp_path / "b.onnx"), tmp_path / "c.onnx").data_files == ()
    pair.data_files[0].unlink()
    assert [run(tmp_path / f"{name}.onnx")[-1] for name in "abc"] == [2047] * 3


def test_weights_are_aligned_and_small_tensors_stay_inline(tmp_path):
    tensors = [
        weight(name, size) for name, size in {"y": 2, "a": 257, "b": 257, "c": 1025, "d": 1024}.items()
    ]
    files.save(files.from_proto(model_of([], initializers=tensors)), tmp_path / "m.onnx", external_data=True)
    saved = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    offsets = [entry.value for tensor in saved for entry in tensor.external_data if entry.key == "offset"]
    assert offsets == ["0", "1088", "4096", "12288"]
    assert [t.raw_data for t in onnx.load(tmp_path / "m.onnx").graph.initializer] == [
        t.raw_data for t in tensors
    ]


def test_a_model_past_the_limit_of_protobuf_switches_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_PROTOBUF", 8000)
    model = files.from_proto(weighted())
    with pytest.raises(ModelError, match="at most 2 GB"):
        files.save(model, tmp_path / "m.onnx", external_data=False)
    assert names(tmp_path) == []
    assert "2 GB" in files.save(model, tmp_path / "m.onnx").notes[0]
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("external_data", [False, True])
def test_weights_are_streamed(external_data, tmp_path):
    write(tmp_path / "in.onnx", weighted(size=2**23))
    tracemalloc.start()
    files.save(files.load(tmp_path / "in.onnx"), tmp_path / "out.onnx", external_data=external_data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22


def test_many_data_files_need_few_descriptors(tmp_path):
    tensors = [weight(f"w{index}", 256, index) for index in range(300)]
    for tensor in tensors:
        (tmp_path / tensor.name).write_bytes(tensor.raw_data)
    write(
        tmp_path / "m.onnx",
        model_of([node("Neg", "w0")], initializers=[external(t, t.name) for t in tensors]),
    )
    with limited(resource.RLIMIT_NOFILE, max(map(int, os.listdir("/dev/fd"))) + 10):
        model = files.load(tmp_path / "m.onnx")
        arrays = [value.const_value.numpy() for value in model.graph.initializers.values()]
        files.save(model, tmp_path / "out.onnx")
    assert [array[0] for array in arrays] == list(range(300))


def test_a_hugging_face_snapshot_is_read_and_its_blobs_stay(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_pair(snapshot / "m.onnx")
    for name, blob in {"m.onnx": "11", "m.onnx.data": "22"}.items():
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    before = contents(blobs)
    files.save(files.load(snapshot / "m.onnx"), snapshot / "m.onnx")
    assert run(snapshot / "m.onnx")[-1] == 2047
    assert contents(blobs) == before


@pytest.mark.parametrize("external_data", [False, True])
def test_a_model_replaces_itself_and_keeps_its_mode(external_data, tmp_path):
    path = tmp_path / "m.onnx"
    files.save(files.from_proto(weighted()), path, external_data=external_data)
    path.chmod(0o640)
    before = contents(tmp_path)
    files.save(files.load(path), path)
    assert contents(tmp_path) == before
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("out", ["m.onnx", "m.onnx.data"])
def test_the_data_of_a_renamed_input_is_not_overwritten(out, tmp_path):
    save_pair(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").rename(tmp_path / "original.onnx")
    before = contents(tmp_path)
    with pytest.raises(ModelError, match="the input keeps its data there"):
        files.save(files.load(tmp_path / "original.onnx"), tmp_path / out)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("out", "cause"),
    [("absent/m.onnx", "No such file"), ("a.data", "a directory"), ("a", "a directory"), ("pipe", "regular")],
)
def test_an_unwritable_path(out, cause, tmp_path):
    (tmp_path / "a.data").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelError, match=f"cannot write.*{cause}"):
        save_pair(tmp_path / out)
    assert names(tmp_path) == ["a.data", "pipe"]


@pytest.mark.parametrize("external_data", [False, True])
def test_running_out_of_room_changes_nothing(external_data, tmp_path):
    save_pair(tmp_path / "m.onnx")
    before = contents(tmp_path)
    with pytest.raises(ModelError, match="cannot write"), limited(resource.RLIMIT_FSIZE, 5000):
        files.save(files.load(tmp_path / "m.onnx"), tmp_path / "m.onnx", external_data=external_data)
    assert contents(tmp_path) == before


@contextmanager
def before_each_line(action):
    """Run `action` before each line of the code that writes and renames files."""

    def trace(frame, event, argument):
        if frame.f_code.co_filename != replace.__file__:
            return None
        if event == "line":
            action(frame)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def edited(path):
    """The model at the path with another graph and other weights, so that any mix of the two shows."""
    model = files.load(path)
    model.graph[0].op_type = "Neg"
    value = model.graph.initializers["w"]
    value.const_value = files.tensor_of(files.read_array(value.const_value) + 1)
    return model


def version_at(path):
    model = files.load(path)
    first = files.head(model.graph.initializers["w"].const_value, 1)[0]
    return {("Identity", 0): "old", ("Neg", 1): "new"}[model.graph[0].op_type, first]


@pytest.mark.parametrize("external_data", [False, True])
def test_a_kill_at_any_point_leaves_a_whole_model(external_data, tmp_path):
    """A kill leaves the folder as it is at that moment, so each moment is copied and then loaded."""
    (live := tmp_path / "live").mkdir()
    save_pair(live / "m.onnx")
    model, moments = edited(live / "m.onnx"), []
    with before_each_line(lambda _: moments.append(shutil.copytree(live, tmp_path / str(len(moments))))):
        files.save(model, live / "m.onnx", external_data=external_data)
    versions = (version_at(moment / "m.onnx") for moment in moments)
    assert [version for version, _ in itertools.groupby(versions)] == ["old", "new"]
    assert names(live) == ["m.onnx", "m.onnx.data"][: 1 + external_data]


def test_a_first_save_shows_no_model_before_its_data(tmp_path):
    path, seen = tmp_path / "m.onnx", set()
    save_pair(path)
    model = edited(path)
    path.unlink()
    with before_each_line(lambda _: seen.add(path.exists() and version_at(path))):
        files.save(model, path)
    assert seen == {False, "new"}


def test_ctrl_c_at_any_point_leaves_one_pair_and_nothing_else(tmp_path):
    path, seen = tmp_path / "m.onnx", set()
    for point in itertools.count():
        save_pair(path)
        lines = itertools.count()

        def interrupt(frame, lines=lines, point=point):
            if "__exit__" not in (frame.f_code.co_name, frame.f_back.f_code.co_name) and next(lines) == point:
                raise KeyboardInterrupt

        try:
            model = edited(path)
            with before_each_line(interrupt):
                files.save(model, path)
            break
        except KeyboardInterrupt:
            seen.add(version_at(path))
            assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert seen == {"old", "new"}


def save_chunks(path, most, start=0):
    tensors = [weight(name, 1024, start) for name in "wabcd"]
    return files.save(
        files.from_proto(model_of([node("Neg", "d")], initializers=tensors)), path, max_data_file=most
    )


def test_weights_go_to_as_many_files_as_it_takes_and_none_is_left_stale(tmp_path):
    for most, count in ((4096, 5), (9000, 3), (10**9, 1)):
        saved = save_chunks(tmp_path / "m.onnx", most, count)
        assert names(tmp_path) == ["m.onnx", "m.onnx_data", *(f"m.onnx_data_{n}" for n in range(1, count))]
        assert max(path.stat().st_size for path in saved.data_files) <= most
        assert saved.size == sum(map(len, contents(tmp_path).values()))
        assert run(tmp_path / "m.onnx")[0] == -count


def test_a_weight_larger_than_a_file_is_refused(tmp_path):
    with pytest.raises(UsageError, match="at least 5KB"):
        save_chunks(tmp_path / "m.onnx", 4000)
    assert names(tmp_path) == []


def test_a_kill_leaves_all_of_several_files_old_or_all_new(tmp_path):
    (live := tmp_path / "live").mkdir()
    save_chunks(live / "m.onnx", 9000)
    seen = []

    def look(_):
        stored = files.load(live / "m.onnx").graph.initializers.values()
        seen.append({files.head(value.const_value, 1)[0] for value in stored})

    with before_each_line(look):
        save_chunks(live / "m.onnx", 13000, start=1)
    assert [firsts for firsts, _ in itertools.groupby(seen)] == [{0}, {1}]
