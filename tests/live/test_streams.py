import contextlib
import errno
import functools
import http.server
import itertools
import os
import re
import socket
import struct
import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest

from actline import InputError, Watcher, load
from actline.live import sources, streams
from actline.live import streams as timing
from actline.live.streams import Broadcast, Clock, lateness
from actline.video.decoding import Resizer, Sample
from clips import number_of, numbered, wandering, write_clip, write_steps


@contextlib.contextmanager
def camera(content, endings):
    """Sends the same clip to each caller, and then hangs up or falls silent."""
    done = threading.Event()

    def serve(server):
        with contextlib.ExitStack() as silent, contextlib.suppress(OSError):
            for ending in endings:
                connection = silent.enter_context(server.accept()[0])
                connection.sendall(content)
                if ending == "drop":
                    connection.close()
            done.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        done.set()


def first_updates(model, address, n):
    with contextlib.closing(sources.from_address(Watcher(model), address)) as updates:
        return list(itertools.islice(updates, n))


@pytest.fixture
def clip(tmp_path):
    write_steps(tmp_path / "clip.ts", (2, 3, 2))
    return tmp_path / "clip.ts"


@pytest.mark.slow
def test_a_stream_that_drops_or_stalls_is_reported_and_reopened(
    of_videos, clip, monkeypatch, caplog
):
    monkeypatch.setattr(streams, "STALL_S", 0.3)
    monkeypatch.setattr(streams, "RETRY_S", 0.01)
    monkeypatch.setattr(timing, "_MOST_LAG_S", 1e9)
    model = load(of_videos)
    with camera(clip.read_bytes(), ["drop", "stall", "stall"]) as address:
        updates = first_updates(model, address, 85)  # a clip has 35 frames
    assert [u.label for u in updates[:34]] == model.predict_frames(clip)[:34]
    assert all(a.time < b.time for a, b in itertools.pairwise(updates))
    said = " ".join(caplog.messages)
    assert "it ended" in said and "it stalled" in said and said.count("is back") >= 2


def test_late_frames_are_skipped_and_the_clock_stays_right(of_videos, clip, monkeypatch, caplog):
    def every_other(samples, _):
        return zip(samples, itertools.cycle([False, True]))

    monkeypatch.setattr(streams, "lateness", every_other)
    with camera(clip.read_bytes(), ["stall"]) as address:
        times = [update.time for update in first_updates(load(of_videos), address, 4)]
    assert times == pytest.approx([0.2, 0.6, 1.0, 1.4]) and "skipped" in caplog.text


def first_samples(broadcast, n):
    with contextlib.closing(broadcast.samples()) as samples:
        return [sample for sample, _ in itertools.islice(samples, n)]


def test_a_camera_that_is_slower_than_the_model_gives_every_frame(tmp_path):
    clip = write_clip(tmp_path / "slow.ts", wandering(6), Fraction(1, 2))
    with camera(clip.read_bytes(), ["drop"]) as address:
        samples = first_samples(Broadcast(address, 2), 8)
    assert [sample.picture.time for sample in samples] == [0] * 4 + [2] * 4


def test_mjpeg_is_timed_by_the_machine_and_not_at_a_made_up_rate(tmp_path):
    with av.open(str(tmp_path / "camera"), "w", format="mpjpeg") as container:
        stream = container.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
        for picture in wandering(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
    with camera((tmp_path / "camera").read_bytes(), ["drop"]) as address:
        broadcast = Broadcast(address, 2)
        broadcast._clock = Clock(itertools.count(0, 0.5).__next__)
        assert [s.picture.time for s in first_samples(broadcast, 3)] == [0, 0.5, 1]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_that_falls_silent_is_reported(tmp_path, monkeypatch):
    content = write_clip(tmp_path / "clip.ts", wandering(200)).read_bytes()
    said, is_reported = [], threading.Event()
    monkeypatch.setattr(streams, "STALL_S", 0.3)
    monkeypatch.setattr(streams, "notice", lambda text: (said.append(text), is_reported.set()))
    os.mkfifo(tmp_path / "pipe")

    def send():
        with contextlib.suppress(OSError), (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.write(content[: len(content) // 2])
            is_reported.wait(20)
            pipe.write(content[len(content) // 2 :])

    threading.Thread(target=send, daemon=True).start()
    first_samples(Broadcast(str(tmp_path / "pipe"), 5), 75)
    assert "no picture since" in said[0] or "stalled" in said[0]
    assert "is back" in said[1]


@pytest.mark.parametrize("name", ["clip.mkv", "clip.ts"])
def test_a_file_behind_a_url_ends_and_is_never_skipped(
    actline, of_videos, tmp_path, monkeypatch, name
):
    monkeypatch.setattr(timing, "_MOST_LAG_S", -1e9)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_steps(tmp_path / name, (2, 3, 2))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        served = actline("watch", of_videos, f"http://{host}/{name}")
        missing = actline("watch", of_videos, f"http://me:secret@{host}/no.mkv?key=secret")
        server.shutdown()
    assert served.out == actline("watch", of_videos, tmp_path / name).out != ""
    assert missing.status == 2 and "can't be read" in missing.err.splitlines()[-1]
    assert "secret" not in missing.err.splitlines()[-1]


def test_a_local_playlist_is_not_followed_and_an_absurd_length_not_filled(clip, tmp_path):
    (tmp_path / "list.ts").write_text("ffconcat version 1.0\nfile clip.ts\n")
    write_clip(tmp_path / "long.mkv", wandering(2), times=[0, 2e6], codec="ffv1")
    for name, cause in (("list.ts", "playlist"), ("long.mkv", "limit of 7 days")):
        with pytest.raises(InputError, match=f"{name} can't be read: .*{cause}"):
            first_samples(Broadcast(f"file://{tmp_path / name}", 5), 3)


def numbers_from(address, n):
    broadcast = Broadcast(address, 10)
    resize = Resizer(broadcast.orientation, 32)
    return [number_of(resize(sample.picture)) for sample in first_samples(broadcast, n)]


@contextlib.contextmanager
def rtsp_camera(content, transport):
    """Sends MPEG-TS by one transport. With TCP, it agrees to UDP too, but that never arrives."""
    packets = [
        struct.pack("!BBHII", 0x80, 33, number, 9000 * number, 1) + content[start : start + 1316]
        for number, start in enumerate(range(0, len(content), 1316))
    ]

    def answer(connection, request):
        method, status, headers, body = request.split()[0], "200 OK", "", ""
        if method == "DESCRIBE":
            body = "v=0\r\nc=IN IP4 127.0.0.1\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
        elif method == "SETUP" and "/TCP" in request and transport == "udp":
            status = "461 Unsupported Transport"
        elif method == "SETUP":
            headers = re.search("Transport: .*\n", request)[0] + "Session: 1\r\n"
        headers += re.search("CSeq: .*\n", request)[0] + f"Content-Length: {len(body)}\r\n"
        connection.sendall(f"RTSP/1.0 {status}\r\n{headers}\r\n{body}".encode())

    def play(connection, setup):
        port = re.search(r"client_port=(\d+)", setup)
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind(("127.0.0.1", 0))
            for packet in packets:
                if port is None:
                    connection.sendall(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
                elif transport == "udp":
                    udp.sendto(packet, ("127.0.0.1", int(port[1])))

    def serve(server):
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            lines, last = connection.makefile(encoding="latin-1", newline=""), ""
            while request := "".join(itertools.takewhile(str.strip, lines)):
                answer(connection, request)
                if request.startswith("PLAY"):
                    play(connection, last)
                last = request

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        yield f"rtsp://127.0.0.1:{server.getsockname()[1]}/stream"


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_rtsp_is_read_when_only_one_transport_gets_through(tmp_path, monkeypatch, transport):
    monkeypatch.setattr(streams, "STALL_S", 1.0)
    clip = write_clip(tmp_path / "clip.ts", numbered(80), codec="h264", g="10", bf="0")
    with rtsp_camera(clip.read_bytes(), transport) as address:
        numbers = numbers_from(address, 20)
    assert numbers == list(range(numbers[0], numbers[0] + 20))


def pretend_devices(monkeypatch, platform, devices):
    monkeypatch.setattr(streams, "sys", SimpleNamespace(platform=platform))
    found = [av.DeviceInfo(name, text, False, kinds) for name, text, kinds in devices]
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: found)


class Hesitant:
    """A container that says "try again" after each packet, as AVFoundation does."""

    def __init__(self, container):
        self._container = container

    def __getattr__(self, name):
        return getattr(self._container, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._container.close()

    def demux(self, stream):
        yield next(self._container.demux(stream))
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


@pytest.mark.parametrize(
    ("platform", "devices", "expected"),
    [
        (
            "linux",
            [("/dev/video10", "Desk", []), ("/dev/video2", "Lid", [])],
            ("v4l2", "/dev/video10", None),
        ),
        (
            "darwin",
            [("0", "Lid", ["video"]), ("1", "Desk", ["video"]), ("0", "Microphone", ["audio"])],
            ("avfoundation", "1:none", "30"),
        ),
        (
            "win32",
            [("@a", "Microphone", ["audio"]), ("@b", "Lid", ["video"]), ("@c", "Desk", ["video"])],
            ("dshow", "video=@c", None),
        ),
    ],
)
def test_a_webcam_is_opened_in_its_systems_way(
    tmp_path, monkeypatch, caplog, platform, devices, expected
):
    clip, asked, open_file = write_clip(tmp_path / "clip.ts", numbered(60)), [], av.open

    def open_device(address, format, container_options, **_):
        asked.append((format, address, container_options.get("framerate")))
        return Hesitant(open_file(str(clip)))

    pretend_devices(monkeypatch, platform, devices)
    monkeypatch.setattr(av, "open", open_device)
    assert numbers_from("webcam://1", 5) == [0, 1, 2, 3, 4]
    assert asked == [expected] and caplog.messages == ["webcam://1 is Desk."]


def test_a_missing_webcam_is_refused_and_a_screen_is_not_taken_for_it(monkeypatch):
    devices = [("0", "Lid", ["video"]), ("1", "Capture screen 0", ["video"])]
    pretend_devices(monkeypatch, "darwin", devices)
    with pytest.raises(InputError, match=r"no such webcam. This machine has webcam://0 \(Lid\)\.$"):
        Broadcast("webcam://1", 10)
    pretend_devices(monkeypatch, "darwin", devices[1:])
    with pytest.raises(InputError, match="None was found"):
        Broadcast("webcam://0", 10)


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_hdr_gets_a_notice_and_a_rare_colour_matrix_a_refusal(actline, of_videos, tmp_path, prefix):
    def watch(name, tags):
        write_clip(tmp_path / name, numbered(20), codec="h264", **{"x264-params": tags})
        return actline("watch", of_videos, f"{prefix}{tmp_path / name}")

    hdr = watch("hdr.mp4", "transfer=arib-std-b67")
    assert hdr.status == 0 and hdr.err.count("hdr.mp4 is HDR") == 1
    watch("rare.mp4", "colormatrix=YCgCo").assert_refused("rare.mp4", "colour matrix is YCgCo")


def test_a_closed_stdin_is_refused(actline, of_videos, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    actline("watch", of_videos, "-").assert_refused("stdin is closed")


def simulated(arrivals, cost):
    """Frames at 10 fps, on a pretended clock: which are read, and how long after they came."""
    now, lags = [0.0], {}

    def source():
        for index, arrival in enumerate(arrivals):
            now[0] = max(now[0] + 0.001, arrival)
            yield Sample(index / 10, index, None)

    for sample, is_late in lateness(source(), 0.1, lambda: now[0]):
        if not is_late:
            now[0] += cost
            lags[sample.picture] = now[0] - arrivals[sample.picture]
    return lags


ARRIVALS = {
    "steady": [n / 10 for n in range(600)],
    "in bursts": [n // 60 * 6 for n in range(600)],
    "slower than its clock": [n / 8 for n in range(600)],
    "after a hiccup": [max(n / 10, 23 * (n > 200)) for n in range(600)],
    "all at once": [0] * 600,
}


@pytest.mark.parametrize("source", ARRIVALS)
def test_a_machine_that_is_fast_enough_skips_nothing(source):
    assert len(simulated(ARRIVALS[source], cost=0.06)) == 600


@pytest.mark.parametrize(
    ("source", "most"), [("steady", 1), ("slower than its clock", 1), ("in bursts", 7)]
)
def test_a_slow_machine_skips_and_does_not_fall_behind(source, most):
    lags = simulated(ARRIVALS[source], cost=0.35)
    assert 140 < len(lags) < 230 and max(lags.values()) < most


def test_the_clock_bridges_broken_timestamps_with_the_machines_time():
    clock = Clock(itertools.count(100, 2).__next__)
    stamps = [50, 50.5, 50.4, 51, 3, 3.5, 900, None, 7, 7.5]
    assert [clock.read(stamp) for stamp in stamps] == [0, 0.5, 0.5, 1, 3, 3.5, 5.5, 7.5, 9.5, 10]
    clock.lose_track()
    assert clock.read(7.6) == 12


def test_reopening_does_not_run_the_clock_ahead():
    """Every 4 s, a camera sends for 2 s, of which FFmpeg holds back the first."""
    reads = [(4 * n + max(t, 1), t) for n in range(10) for t in (0, 0.5, 1, 1.5, 2)]
    clock = Clock(iter(now for now, _ in reads).__next__)
    for _, stamp in reads:
        if stamp == 0:
            clock.lose_track()
        clock.read(stamp)
    assert clock.time == reads[-1][0]
