"""What `actline label` does: a server on this machine, which answers the labelling page."""

import base64
import contextlib
import functools
import hashlib
import hmac
import json
import math
import os
import re
import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import flask
from flask import Response, request
from markupsafe import escape
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from actline.app.folder import Conflict, LabelFolder
from actline.app.media import Copies, outline_signals
from actline.app.rounds import Rounds
from actline.app.worker import explain
from actline.drawing import Palette
from actline.errors import ActlineError, InputError, format_count, format_list, silence_notices
from actline.limits import MAX_TEXT_BYTES
from actline.reports.check_report import check
from actline.reports.run_report import report
from actline.reports.stats_report import stats
from actline.timeline import Segment, Tag, Timeline

HOST = "127.0.0.1"

_SHARED_SCRIPTS = ("common.js", "strips.js", "viewer.js")  # the report's
_SCRIPTS = ("server.js", "edits.js", "stage.js", "lanes.js", "editor.js", "panels.js", "main.js")
_SURVEY_S = 0.15  # for which one request reads files of labels. The page asks until all are read
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@contextlib.contextmanager
def serve(root: Path, port: int) -> Iterator[str]:
    """Answer the page from other threads for the length of the block. Give its address."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"The port {port} can't be used: {os.strerror(error.errno or 0)}. Choose another "
            "`port`, or leave it out."
        ) from None
    page = Page(root)
    with listener:
        port = listener.getsockname()[1]
        server = make_server(
            HOST, port, page.app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{port}/?token={page.token}"
        finally:
            server.shutdown()
            thread.join()
            page.close()


def open_in_browser(address: str) -> None:
    """In a thread, since some browsers don't return until they are closed."""
    threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Say nothing: each line would hold the token."""


class Page:
    """The page and all that it asks for. No request names a path: recordings go by their ids."""

    def __init__(self, root: Path) -> None:
        self.token = secrets.token_urlsafe(24)
        self._folder, self._copies = LabelFolder(root), Copies()
        self._rounds = Rounds(self._folder)
        self.app = app = flask.Flask(__name__, static_folder=None)
        app.config["MAX_CONTENT_LENGTH"] = MAX_TEXT_BYTES
        app.before_request(self._guard)
        app.after_request(_add_headers)
        app.get("/")(self._show_page)
        app.get("/video")(self._send_video)
        app.get("/pages/<any(report, stats, check):kind>")(self._show_report)
        calls: dict[str, Callable[..., Any]] = {
            "state": self._describe,
            "open": self._open,
            "save": self._save,
            "prepare": self._prepare_video,
            "signals": self._outline,
            "add-steps": self._folder.add_steps,
            "rename-step": self._rounds.rename_step,
            "remove-step": self._folder.remove_step,
            "settings": self._folder.set_options,
            "gather": self._folder.gather_videos,
            "train": self._rounds.train,
            "cancel": self._rounds.cancel,
            "propose": self._rounds.propose,
            "forecast": self._rounds.forecast,
        }
        for name, call in calls.items():
            app.post(f"/api/{name}", endpoint=name)(functools.partial(_answer, call))

    def close(self) -> None:
        self._rounds.close()
        self._copies.close()

    def _guard(self) -> Response | None:
        """Another site may send a browser here, or point its own name at this machine."""
        host = request.headers.get("Host", "")
        if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host):
            return _show_message("This page answers only at 127.0.0.1.", 403)
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return _show_message("This page answers no other site.", 403)
        given = request.args.get("token", "").encode(errors="replace")
        if not hmac.compare_digest(given, self.token.encode()):
            return _show_message(
                "Open the whole address that “actline label” printed. It is a new one each time.",
                403,
            )
        return None

    def _show_page(self) -> Response:
        def read(package: str, name: str) -> str:
            return (resources.files(package) / "assets" / name).read_text(encoding="utf-8")

        scripts = [read("actline.reports", name) for name in _SHARED_SCRIPTS]
        scripts += [read("actline.app", name) for name in _SCRIPTS]
        script = "\n".join(['"use strict";', *scripts])
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        response = Response(
            flask.render_template_string(
                read("actline.app", "page.html"),
                style=read("actline.reports", "page.css") + read("actline.app", "page.css"),
                script=script,
                data={"folder": str(self._folder.root), "name": self._folder.root.name},
            )
        )
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; "
            "img-src data:; media-src 'self'; connect-src 'self'; form-action 'none'"
        )
        return response

    def _send_video(self) -> Response:
        try:
            video = self._folder.find_video(request.args.get("id", ""))
            path = self._copies.find(video)
        except InputError as error:
            return _show_message(str(error), 404)
        if path is None:
            return _show_message("This video has no playable copy yet.", 404)
        kind = "video/webm" if path.suffix.lower() == ".webm" else "video/mp4"
        return flask.send_file(path, kind, download_name="video", etag=False)

    def _show_report(self, kind: str) -> Response:
        """Write the page that a command would, and link it to the videos as they are served."""
        root = self._folder.root
        with tempfile.TemporaryDirectory() as folder, silence_notices():
            path = Path(folder, "page.html")
            try:
                if kind == "report":
                    report(self._rounds.get_last_run(), path)
                elif kind == "stats":
                    stats(root, path)
                else:
                    check(root, root, path)
            except ActlineError as error:
                return _show_message(str(error), 200)
            text = path.read_text(encoding="utf-8")
        if kind != "report":
            note = self._describe_left_out()
            text = re.sub(r'<p class="lead">.*?</p>', lambda lead: lead[0] + note, text, count=1)

        def link(match: re.Match[str]) -> str:
            data = json.loads(match[2])
            for recording in (data.get("timelines") or {}).get("recordings", ()):
                query = urlencode({"id": recording["id"], "token": self.token})
                recording["video"] = recording["video"] and f"/video?{query}"
            return match[1] + json.dumps(data).replace("<", "\\u003c")

        return Response(re.sub(r'(<script id="data"[^>]*>)([^<]*)', link, text, count=1))

    def _describe_left_out(self) -> str:
        recordings = self._folder.survey(math.inf)["recordings"]
        if not (tagged := [one["id"] for one in recordings if one["state"] == "tagged"]):
            return ""
        text = (
            f"Left out, having only tags: {format_count(len(tagged), 'recording')} "
            f"({format_list(tagged, 3)}). A recording counts once you accept proposals in it."
        )
        return f'<p class="note">{escape(text)}</p>'

    def _describe(self) -> dict[str, Any]:
        state = self._folder.survey(_SURVEY_S)
        labels = [*state["steps"], state["pause"]]
        palette = Palette(labels, {*self._folder.options.background, state["pause"]})
        state["swatches"] = [
            {"name": label, "ink": palette[label].ink, **palette[label]._asdict()}
            for label in labels
        ]
        return state | self._rounds.describe()

    def _open(self, name: str) -> dict[str, Any]:
        opened = self._folder.open(name)
        return {
            "steps": [(s.start, s.end, s.label) for s in opened.timeline],
            "tags": [(tag.time, tag.label) for tag in opened.tags],
            "duration": opened.timeline.duration,
            "fps": opened.fps,
            "version": opened.version,
            "filmed": opened.video is not None,
            "source": opened.source and opened.source.name,
        }

    def _save(self, name: str, version: str, duration: float, steps: Any, tags: Any) -> str:
        timeline = Timeline((Segment(*step) for step in steps), duration)
        return self._folder.save(name, version, timeline, [Tag(*tag) for tag in tags])

    def _prepare_video(self, name: str, must_copy: bool = False) -> dict[str, Any]:
        return self._copies.prepare(self._folder.find_video(name), must_copy=must_copy).describe()

    def _outline(self, name: str, start: float, end: float) -> dict[str, Any]:
        if (features := self._folder.open(name).features) is None:
            raise InputError(f"{name} has no signals to show.")
        return outline_signals(features, start, end)


def _answer(call: Callable[..., Any]) -> dict[str, Any]:
    """Call with the request's JSON. A refusal is an ordinary answer, which the page shows."""
    try:
        return {"result": call(**request.get_json())}
    except HTTPException:
        raise
    except Exception as error:
        return {"problem": explain(error), "conflict": isinstance(error, Conflict)}


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _show_message(text: str, status: int) -> Response:
    return Response(
        '<!doctype html><meta charset="utf-8"><title>actline</title><link rel="icon" href="data:,">'
        f'<p style="font:17px/1.5 system-ui;max-width:40em;margin:15vh auto">{escape(text)}',
        status,
    )
