"""What a user calls a live source, as FFmpeg opens it and as a message may show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from panoomni.errors import PanoOmniError

_LIVE = re.compile(r"[a-z][a-z\d+.-]+://|/dev/(video|v4l/)|avfoundation:|dshow:", re.IGNORECASE)
_URL = re.compile(r"(?P<scheme>[^:]+)://(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?")
# Over TCP no packet is lost, and the server's description can make FFmpeg open nothing else.
_RTSP = {"protocol_whitelist": "tcp", "rtsp_transport": "tcp", "allowed_media_types": "video"}
_DEVICE = {"protocol_whitelist": "none"}


def is_live(source: str) -> bool:
    """Whether `source` is an address or a camera device, and not a file."""
    return bool(_LIVE.match(source))


@dataclass(frozen=True)
class LiveAddress:
    """FFmpeg's `url`, `format` and `options` for a source, and a `name` that holds no secret."""

    name: str
    url: str = field(repr=False)
    format: str
    options: Mapping[str, str]

    @classmethod
    def parse(cls, source: str) -> "LiveAddress":
        """From `rtsp://...`, `/dev/video0`, `avfoundation:NAME` or `dshow:NAME`."""
        kind, _, device = source.partition(":")
        if not is_live(source):
            raise PanoOmniError(
                "The live source is neither an address that starts with rtsp:// nor a camera device, such as "
                "/dev/video0, avfoundation:NAME or dshow:NAME."
            )
        if source.startswith("/"):
            return cls(source, source, "v4l2", _DEVICE)
        if not (url := _URL.fullmatch(source)):
            is_windows = kind.lower() == "dshow"
            return cls(source, f"video={device}" if is_windows else f"{device}:none", kind.lower(), _DEVICE)
        if url["scheme"].lower() != "rtsp":
            raise PanoOmniError(f"Addresses that start with {kind}:// are not read. Give rtsp://, or a saved file.")
        if not _HOST.fullmatch(url["host"]):
            raise PanoOmniError("The address has no valid host. In a password, write / as %2F, ? as %3F and # as %23.")
        # Some cameras take their password in the path. With an @ there, even the host may be part of one.
        name = "The RTSP source" if "@" in url["rest"] else f"rtsp://{url['host']}"
        return cls(name, f"rtsp:{device}", "rtsp", _RTSP)
