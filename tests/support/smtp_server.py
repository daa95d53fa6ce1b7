"""An SMTP server on the loopback interface, which records mails and can fail on request."""

import base64
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

import trustme


class ReceivedMail(NamedTuple):
    sender: str
    recipients: list[str]
    content: bytes
    is_encrypted: bool


class SmtpHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            self.serve_commands()

    def finish(self):
        super().finish()
        self.request.close()

    def write_reply(self, text):
        self.wfile.write(f"{text}\r\n".encode())

    def serve_commands(self):
        server, sender, recipients = self.server, None, []
        self.write_reply("220 ready")
        while line := self.rfile.readline().decode():
            command = line.split()[0].upper()
            address = line.partition("<")[2].partition(">")[0]
            if command == "MAIL":
                sender, recipients = address, []
            elif command == "RCPT":
                recipients.append(address)
            elif command == "DATA":
                self.write_reply("354 continue")
                content = b"".join(row.removeprefix(b".") for row in iter(self.rfile.readline, b".\r\n"))
            fault = server.faults.get((command, *recipients))
            if command == "DATA" and fault in (None, "disconnect"):
                server.mails.append(ReceivedMail(sender, recipients, content, isinstance(self.request, ssl.SSLSocket)))
            if fault == "disconnect":
                return
            if command == "EHLO":
                self.write_reply("250-test\r\n" + ("250-STARTTLS\r\n" if server.tls_context else "") + "250 AUTH PLAIN")
            elif command == "STARTTLS":
                self.write_reply("220 continue")
                self.rfile.close()
                self.request = server.tls_context.wrap_socket(self.request, server_side=True)
                self.setup()
            elif command == "AUTH":
                server.logins.append(base64.b64decode(line.split()[2]).decode().split("\0")[1:])
                self.write_reply(fault or "235 accepted")
            else:
                self.write_reply(fault or "250 ok")


@contextmanager
def serve_smtp(certificate_path=None):
    """Yield a server with `address`, `mails`, `logins` and `faults`. With `certificate_path`, it offers STARTTLS.

    `faults` maps a command and its recipients, such as ("RCPT", "a@example.org"), to a reply or to "disconnect".
    """
    with socketserver.TCPServer(("127.0.0.1", 0), SmtpHandler) as server:
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.mails, server.logins, server.faults, server.tls_context = [], [], {}, None
        if certificate_path:
            authority = trustme.CA()
            authority.cert_pem.write_to_path(certificate_path)
            server.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(server.tls_context)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.005}).start()
        try:
            yield server
        finally:
            server.shutdown()
