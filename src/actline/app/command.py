"""`actline.label`, apart from the server so that a missing extra gets its message."""

import time

from actline.errors import InputError, log
from actline.extras import require
from actline.files import StrPath, user_path
from actline.settings import check_value


def label(data: StrPath, *, port: int | None = None, browser: bool = True) -> None:
    """Serve the page on which a person labels recordings and trains a model, until Ctrl-C.

    This is `actline label`, and it needs the extra `app`. It prints the page's address, which holds
    a token that is new each time. Every edit is saved in the folder at once.

    Args:
        data: A folder of videos, or a dataset folder.
        port: The port on 127.0.0.1. By default it is any free one.
        browser: Whether to open the page in the usual browser.

    Example:
        `actline.label("kitchen")`
    """
    for library in ("flask", "tomlkit"):
        require(library, "The labelling page")
    from actline.app.server import open_in_browser, serve

    root, port = user_path(data).absolute(), check_value(port, int | None, "`port`") or 0
    if not 0 <= port < 2**16:
        raise InputError(f"`port` must be from 1 to 65535, not {port}.")
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {problem}. Give the folder that holds the videos.")
    root = root.resolve()
    beside = ("annotations", "groundTruth", "mapping.txt", "actline.toml")
    if root.name in ("videos", "features") and any(root.with_name(n).exists() for n in beside):
        root = root.parent  # it is a part of a dataset

    with serve(root, port) as address:
        print(address, flush=True)
        log.info("Label %s at that address. Leave this window open, and press Ctrl-C to end.", root)
        if browser:
            open_in_browser(address)
        try:
            while True:
                time.sleep(1)
        except KeyboardInterrupt:
            log.info("Stopped. The labels and models are in %s.", root)
