"""The server that a smoke run scales. It runs on Amazon Linux's Python 3.9, with no package installed."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKENS_PER_S = 20
PAGE = 'resources_in_use{resource="CPU"} 1\nvllm:num_requests_running %d\nvllm:num_requests_waiting 0\n'

streams = set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = (PAGE % len(streams)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        streams.add(self)
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for _ in range(asked["max_tokens"] // TOKENS_PER_S):
                self.send_chunk(b"data: {}\n\n")
                time.sleep(1)
            self.send_chunk(b"data: [DONE]\n\n")
            self.send_chunk(b"")
        finally:
            streams.discard(self)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
