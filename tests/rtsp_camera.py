"""A small RTSP camera on loopback. PyAV encodes H.264 and packs it as RTP, which goes over the RTSP connection."""

import base64
import re
import socket
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import av

USER, PASSWORD = "admin", "hunter2"
_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
    "a=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def rtp_packets(images, rate):
    """For each RGB image, the bytes that carry it. Every fifth is a key frame."""
    frames, packets = [], []

    def write(data):
        if not 200 <= data[1] <= 204:  # which are RTCP's reports
            packets.append(b"$\0" + len(data).to_bytes(2, "big") + bytes(data))

    with av.open(SimpleNamespace(write=write), "w", "rtp", {"packetsize": "1400"}) as file:
        stream = file.add_stream("h264", rate, {"preset": "ultrafast", "tune": "zerolatency", "g": "5", "crf": "18"})
        stream.height, stream.width = images[0].shape[:2]
        for image in images:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            frames.append(b"".join(packets))
            packets.clear()
    return frames


class RtspCamera:
    """Sends `frames` to one client in real time. It then hangs up or, if it `stalls`, falls silent.

    Attributes:
        sent_s: When each frame was sent, on `time.monotonic`.
        left: Set once the connection has ended.
    """

    def __init__(self, frames, rate, stalls=False):
        self._frames, self._rate, self._stalls = frames, rate, stalls
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.host, self.sent_s, self.left = f"127.0.0.1:{self._socket.getsockname()[1]}", [], threading.Event()
        self.url = f"rtsp://{USER}:{PASSWORD}@{self.host}/live"

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _serve(self):
        with suppress(OSError), self._socket.accept()[0] as client, client.makefile("r") as requests:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while request := "".join(iter(lambda: requests.readline() or "\n", "\n")):
                if self._answer(client, request):
                    self._play(client)
                    break
            if not self._stalls:
                client.shutdown(socket.SHUT_WR)
            requests.read()
        self.left.set()

    def _answer(self, client, request):
        """Whether the request starts the stream."""
        status, headers, body, method = "200 OK", ["Session: 1"], "", request.split()[0]
        if base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode() not in request:
            status, headers, method = "401 Unauthorized", ['WWW-Authenticate: Basic realm="test"'], ""
        elif method == "DESCRIBE":
            headers, body = ["Content-Type: application/sdp", f"Content-Length: {len(_SDP)}"], _SDP
        elif method == "SETUP":
            headers.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        lines = [f"RTSP/1.0 {status}", re.search(r"CSeq: \d+", request)[0], *headers, "", body]
        client.sendall("\r\n".join(lines).encode())
        return method == "PLAY"

    def _play(self, client):
        start_s = time.monotonic()
        for index, frame in enumerate(self._frames):
            time.sleep(max(start_s + index / self._rate - time.monotonic(), 0))
            self.sent_s.append(time.monotonic())
            client.sendall(frame)
