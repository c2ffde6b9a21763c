"""The labelling page's server, asked as the page asks it: what it stores, and whom it refuses."""

import errno
import http.client
import itertools
import os
import socket
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actline as library
from actline import Dataset, Segment, Tag, Timeline, extras
from actline.app import folder as folder_module
from actline.app.server import Page, serve
from clips import numbered, write_clip
from helpers import write_lines
from made_runs import AWKWARD


class Client:
    def __init__(self, root):
        self.root, self.page = root, Page(root)
        self.http = self.page.app.test_client()

    def get(self, path, **query):
        return self.http.get(path, query_string={"token": self.page.token, **query})

    def ask(self, call, **body):
        return self.http.post(f"/api/{call}?token={self.page.token}", json=body).json

    def __call__(self, call, **body):
        answer = self.ask(call, **body)
        assert "problem" not in answer, answer
        return answer["result"]

    def save(self, name, steps=(), tags=(), opened=None):
        opened = opened or self("open", name=name)
        kept = {key: opened[key] for key in ("version", "duration")}
        return self.ask("save", name=name, steps=steps, tags=tags, **kept)

    def read(self, name):
        opened = self("open", name=name)
        return opened["steps"], opened["tags"]

    def list_states(self):
        while (state := self("state"))["unread"]:
            pass
        return {one["id"]: one["state"] for one in state["recordings"]}


@pytest.fixture
def connect(monkeypatch):
    """Gives a client of a folder. No process is started to rank its recordings."""
    monkeypatch.setattr("actline.app.rounds.Rounds._follow_up", lambda self, last: None)
    clients = []
    yield lambda root: clients.append(Client(root)) or clients[-1]
    for client in clients:
        client.page.close()


@pytest.fixture
def client(connect, tmp_path):
    """Two videos of 4 s, and two steps."""
    for name in "ab":
        write_clip(tmp_path / "data" / "videos" / f"{name}.mp4", numbered(40))
    client = connect(tmp_path / "data")
    client("add-steps", names=["cut", "mix"])
    return client


def list_files(root):
    return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def test_time_that_nobody_labelled_is_not_taken_for_a_pause(client):
    client.save("a", [[1, 2, "cut"]], [[3.05, "mix"]])
    client.save("b", [[0, 1, "background"], [1, 4, "mix"]])
    assert (client.root / "annotations" / "a.csv").read_text().splitlines() == [
        *("start,end,label", "0,1,(unlabelled)", "1,2,cut", "2,4,(unlabelled)", "3.05,3.05,mix")
    ]
    a, b = Dataset.open(client.root, sample_fps=1)
    assert (a.timeline.to_frames(1), a.tags) == ([None, "cut", None, None], (Tag(3.05, "mix"),))
    assert b.timeline.to_frames(1) == ["background", "mix", "mix", "mix"]
    assert client.list_states() == {"a": "partial", "b": "labelled"}
    client.save("a")
    assert not (client.root / "annotations" / "a.csv").exists()


@pytest.mark.slow
def test_whatever_is_saved_is_read_back_the_same(client):
    labels = [*AWKWARD, "1", "1.5", "label", "# a", "'=x", "NaN"]
    labels = [" ".join(label.split()) for label in labels]
    client("add-steps", names=labels)
    assert client("state")["steps"] == ["cut", "mix", *labels]
    named = st.tuples(st.integers(0, 3999), st.sampled_from(labels))

    @settings(max_examples=25)
    @given(*[st.lists(named, max_size=6, unique_by=lambda pair: pair[0])] * 2)
    def check(edges, points):
        edges, tags = sorted(edges), sorted([ms / 1000, label] for ms, label in points)
        pairs = itertools.pairwise(edges)
        steps = [[start / 1000, end / 1000, label] for (start, label), (end, _) in pairs]
        assert "result" in client.save("a", steps, tags)
        assert client.read("a") == (steps, tags)

    check()


@pytest.mark.parametrize("suffix", [".eaf", ".boris", ".json"])
def test_another_tools_file_shows_up_and_is_never_written(client, actline, suffix):
    theirs = client.root / "annotations" / f"a{suffix}"
    library.write_timeline(Timeline([Segment(1, 3, "cut")]), theirs, fps=10)
    before = theirs.read_bytes()
    assert client.read("a")[0] == [[0, 1, "background"], [1, 3, "cut"], [3, 4, "background"]]
    assert (
        "which this page never changes" in client.ask("rename-step", old="cut", new="x")["problem"]
    )

    client.save("a", [[0, 2, "cut"], [2, 4, "mix"]])
    assert theirs.read_bytes() == before and client("open", name="a")["source"] == theirs.name
    assert Dataset.open(client.root)["a"].timeline.labels == ("cut", "mix")
    statistics = actline("stats", client.root, "--json")
    assert {step["label"] for step in statistics.json["steps"]} == {"cut", "mix"}
    assert "a.corrected.csv is read in place of" in statistics.err
    theirs.with_name("a.corrected.csv").unlink()
    assert client.read("a")[0][1] == [1, 3, "cut"]


def test_a_table_with_more_than_the_page_would_write_is_kept(client):
    table = write_lines(
        client.root / "annotations" / "a.csv", ["start,end,label,note", "0,4,cut,x"]
    )
    client.save("a", [[0, 4, "mix"]])
    assert table.read_text().endswith("cut,x\n") and client.read("a")[0] == [[0, 4, "mix"]]


@pytest.mark.parametrize("option", ['time_unit = "ms"', 'points = "starts"', 'gaps = "unlabelled"'])
def test_no_option_changes_what_the_pages_files_mean(client, option):
    write_lines(client.root / "actline.toml", [option])
    client.save("a", [[0, 1, "cut"]], [[2, "mix"], [3, "cut"]])
    recording = Dataset.open(client.root)["a"]
    assert [*recording.timeline] == [Segment(0, 1, "cut")]
    assert recording.tags == (Tag(2, "mix"), Tag(3, "cut"))


def test_a_sensor_file_shows_its_signals_and_is_labelled_from_its_first_row(connect, tmp_path):
    rows = [f"{2 + row / 10:.1f},{row**2},{row % 2}" for row in range(100)]
    write_lines(tmp_path / "features" / "a.csv", ["time,x,y", *rows])
    client = connect(tmp_path)
    client("add-steps", names=["cut"])
    assert client("open", name="a")["duration"] == pytest.approx(10)
    x, y = client("signals", name="a", start=0.5, end=1)["signals"]
    assert (x["name"], x["least"][0], x["most"][-1], len(y["most"])) == ("x", 25.5, 100, 50)
    client.save("a", tags=[[5, "cut"]])  # which on the file's clock would be 3 s in
    assert Dataset.open(tmp_path)["a"].tags == (Tag(5, "cut"),)


def test_features_without_a_rate_ask_for_one_and_settings_keep_comments(connect, tmp_path):
    (tmp_path / "features").mkdir()
    for name, n_frames in (("a", 40), ("b", 30)):
        np.save(
            tmp_path / "features" / f"{name}.npy", np.random.default_rng(0).random((3, n_frames))
        )
    toml = write_lines(tmp_path / "actline.toml", ["# from the lab", 'gaps = "unlabelled"'])
    client = connect(tmp_path)
    assert "`fps`" in client.ask("open", name="a")["problem"]
    assert "fps" in client.ask("settings", changes={"fps": -1})["problem"]
    client("settings", changes={"fps": 10})
    assert client("open", name="a")["duration"] == 4
    assert toml.read_text() == '# from the lab\ngaps = "unlabelled"\nfps = 10\n'


def test_tags_move_from_the_shared_table_without_touching_its_other_rows(client):
    rows = ["recording,time,label,who", "a,1,cut,Ana", "b,2,mix,Bo", "a.mp4,3,mix,Ana"]
    table = write_lines(client.root / "tags.csv", rows)
    assert client.read("a") == ([], [[1, "cut"], [3, "mix"]])
    client.save("a", tags=[[1, "cut"]])
    assert table.read_text().splitlines() == [rows[0], rows[2]]
    assert table.with_name("tags.csv~").read_text().splitlines() == rows
    assert [r.tags for r in Dataset.open(client.root)] == [(Tag(1, "cut"),), (Tag(2, "mix"),)]


def test_a_tag_with_a_note_of_several_lines_moves_whole(client):
    rows = ["recording,time,label,note", 'a,1,cut,"x\ny"', 'b,2,mix,"x\ny"', 'a,3,mix,"x\n\ny"']
    table = write_lines(client.root / "tags.csv", rows)
    assert "result" in client.save("a", tags=[[1, "cut"]])
    assert table.read_text() == f"{rows[0]}\n{rows[2]}\n"


def test_a_video_named_like_a_correction_keeps_its_labels_to_itself(client):
    write_clip(client.root / "videos" / "a.corrected.mp4", numbered(40))
    client.save("a", [[0, 4, "cut"]])
    client.save("a.corrected", [[0, 4, "mix"]])
    assert [client.read(name)[0][0][2] for name in ("a", "a.corrected")] == ["cut", "mix"]


def test_an_edit_of_older_labels_is_refused_even_by_another_server(client, connect):
    other = connect(client.root)
    stale = other("open", name="a")
    client.save("a", tags=[[1, "cut"]])
    assert other.save("a", tags=[[2, "mix"]], opened=stale)["conflict"]
    client("rename-step", old="mix", new="stir")
    assert other.save("b", tags=[[2, "mix"]])["conflict"]
    assert (other.read("a")[1], other.read("b")[1]) == ([[1, "cut"]], [])


def test_a_rename_that_is_cut_off_leaves_a_sound_dataset_and_can_be_done_again(client, monkeypatch):
    for name in "ab":
        client.save(name, [[0, 2, "cut"], [2, 4, "mix"]])
    write = folder_module.write_text

    def fail_on_b(path, text):
        if path.name == "b.csv":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(folder_module, "write_text", fail_on_b)
        assert (
            "b.csv can't be written" in client.ask("rename-step", old="cut", new="chop")["problem"]
        )
    assert [r.timeline.labels[0] for r in Dataset.open(client.root)] == ["chop", "cut"]
    client("rename-step", old="cut", new="chop")
    assert Dataset.open(client.root).classes == ("chop", "mix")
    assert "is used in 2 recordings" in client.ask("remove-step", step="mix")["problem"]


@pytest.mark.parametrize(
    ("name", "lines", "said"),
    [
        ("annotations/b.csv", ["start,end,label", "0,1,cut", "3,1,mix"], "b.csv, line 3"),
        ("annotations/all.eaf", ["<ANNOTATION_DOCUMENT"], "all.eaf"),
        ("annotations/gone.csv", ["start,end,label", "0,1,cut"], "no such recording"),
        ("models/rounds.json", ['{"format_version": 2}'], "Upgrade actline"),
    ],
)
def test_a_rename_that_would_miss_a_file_changes_nothing(client, name, lines, said):
    client.save("a", [[0, 4, "cut"]])
    write_lines(client.root / name, lines)
    before = list_files(client.root)
    assert said in client.ask("rename-step", old="cut", new="chop")["problem"]
    assert list_files(client.root) == before


def test_a_locked_file_keeps_its_steps_and_is_read_once_it_is_free(client, monkeypatch):
    client.save("a", [[0, 4, "cut"]])
    write_lines(client.root / "annotations" / "b.csv", ["start,end,label", "0,4,mix"])

    def refuse(paths, *_):
        raise library.InputError(f"{paths[0]} can't be read: Permission denied.")

    with monkeypatch.context() as patch:
        patch.setattr(folder_module, "labels_by_id", refuse)
        assert "b.csv can't be read" in client.ask("remove-step", step="mix")["problem"]
        assert "b.csv can't be read" in client.ask("rename-step", old="mix", new="x")["problem"]
    client("rename-step", old="mix", new="stir")
    assert client.read("b")[0] == [[0, 4, "stir"]] and client("state")["steps"] == ["cut", "stir"]


@pytest.mark.parametrize("kind", ["stats", "check"])
def test_statistics_and_checks_name_the_recordings_that_have_only_tags(client, kind):
    client.save("a", [[0, 2, "cut"], [2, 4, "mix"]])
    assert "only tags" not in client.get(f"/pages/{kind}").text
    client.save("b", tags=[[1, "cut"]])
    assert "having only tags: 1 recording (b)" in client.get(f"/pages/{kind}").text


def test_faulty_files_are_named_and_left_alone(client):
    (client.root / "videos" / "c.mp4").write_text("no video")
    faulty = write_lines(client.root / "annotations" / "a.csv", ["start,end,label", "3,1,cut"])
    version = next(r["version"] for r in client("state")["recordings"] if r["id"] == "a")
    assert "a.csv, line 2" in client.ask("open", name="a")["problem"]
    assert "line 2" in client.save("a", opened={"version": version, "duration": 4})["problem"]
    assert "c.mp4 can't be read as a video" in client.ask("open", name="c")["problem"]
    assert client.list_states() == {"a": "fault", "b": "empty", "c": "fault"}
    assert faulty.read_text().endswith("3,1,cut\n")


@pytest.mark.parametrize("name", ["", " ", "x" * 101, "a\0b", ",a", "(unlabelled)"])
def test_a_name_that_the_files_cannot_hold_is_refused(client, name):
    assert "name" in client.ask("add-steps", names=[name])["problem"]
    assert client("state")["steps"] == ["cut", "mix"]


def test_a_video_that_browsers_cannot_play_is_copied_into_the_cache(client):
    before = list_files(client.root)
    assert client.get("/video", id="a").status_code == 404
    while (job := client("prepare", name="a"))["state"] == "running":
        time.sleep(0.02)
    query = {"token": client.page.token, "id": "a"}
    with client.http.get("/video", query_string=query, headers={"Range": "bytes=4-7"}) as part:
        assert (job["state"], part.status_code, part.data) == ("done", 206, b"ftyp")
    assert list_files(client.root) == before


def test_nothing_but_a_recording_is_served(client, tmp_path):
    secret = write_lines(tmp_path / "secret.txt", ["the secret"])
    write_clip(tmp_path / "outside.webm", numbered(5), codec="libvpx")
    (client.root / "videos" / "link.mp4").symlink_to(secret)
    before = list_files(tmp_path)
    for name in ("link", "../../outside", str(tmp_path / "outside.webm"), "../mapping.txt"):
        assert client.get("/video", id=name).status_code == 404
        assert "problem" in client.ask("open", name=name)
    assert "problem" in client.save(
        "../x", tags=[[1, "cut"]], opened={"version": "", "duration": 4}
    )
    for path in (
        "/../secret.txt",
        "/static/../mapping.txt",
        "/pages/../mapping.txt",
        "/videos/a.mp4",
    ):
        assert client.get(path).status_code == 404
    assert list_files(tmp_path) == before


def test_only_the_printed_address_is_let_in(client):
    with serve(client.root, 0) as address:
        url = urlsplit(address)

        def request(target, method="GET", **headers):
            connection = http.client.HTTPConnection(url.hostname, url.port)
            body = '{"names": ["new"]}' if method == "POST" else None
            connection.request(method, target, body, {"Content-Type": "application/json"} | headers)
            with connection.getresponse() as response:
                return response.status

        assert url.hostname == "127.0.0.1" and request(f"/?{url.query}") == 200
        for path, method in (("/", "GET"), ("/pages/stats", "GET"), ("/api/add-steps", "POST")):
            for query in (
                "",
                "token=",
                "token=%C3%A9",
                url.query[:-1],
                f"token={client.page.token}",
            ):
                assert request(f"{path}?{query}", method) == 403
            for headers in (
                {"Host": f"elsewhere.test:{url.port}"},
                {"Host": "127.0.0.1.elsewhere.test"},
                {"Origin": "http://elsewhere.test"},
                {"Origin": f"http://127.0.0.1:{url.port + 1}"},
                {"Origin": "null"},
            ):
                assert request(f"{path}?{url.query}", method, **headers) == 403
        assert client("state")["steps"] == ["cut", "mix"]
        assert request(f"/api/add-steps?{url.query}", "POST", Origin=f"http://{url.netloc}") == 200
        assert client("state")["steps"] == ["cut", "mix", "new"]


def test_the_command_refuses_what_it_cannot_serve(actline, tmp_path, monkeypatch):
    actline("label", tmp_path / "absent").assert_refused("does not exist")
    actline("label", tmp_path, "--port", 70000).assert_refused("--port", "65535")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        actline("label", tmp_path, "--port", port).assert_refused(port, "in use", "--port")
    monkeypatch.setattr(extras, "has", lambda library: library != "flask")
    actline("label", tmp_path).assert_refused(".[app]")


def test_the_help_lists_every_command_once_under_a_job(actline):
    import typer

    from actline.cli.main import app

    jobs = actline("--help").out.partition("Start here:")[2]
    listed = [line.split()[0] for line in jobs.splitlines() if line[:2] == "  " and line[2] != " "]
    assert listed[0] == "label" and sorted(listed) == sorted(typer.main.get_command(app).commands)
