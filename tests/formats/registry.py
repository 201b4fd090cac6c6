"""A stand-in for a schema registry, with the part of Confluent's REST API that clients use.

Only Avro subjects are checked for compatibility: backward, by Apache Avro's own checker.
"""

import base64
import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from urllib.parse import unquote, urlsplit

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

MAIN = "main.proto"


class Refusal(Exception):
    """Its arguments are the registry's error code and message."""


class Registry:
    def __init__(self, tls=None, login=None):
        self.schemas = []
        self.subjects = {}
        self.login = login
        # While it is set, every request gets this status and body, or else is hung up on.
        self.outage = None
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.registry = self
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def add(self, subject, schema, kind="AVRO", references=()):
        """Registers a schema unchecked. A reference is a name, whose subject has that name too."""
        references = [{"name": name, "subject": name, "version": 1} for name in references]
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return self.store(subject, entry(text, kind, references))

    def store(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        number = self.schemas.index(schema) + 1
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def version(self, subject, version="latest"):
        if subject not in self.subjects:
            raise Refusal(40401, f"Subject '{subject}' not found.")
        numbers = self.subjects[subject]
        version = len(numbers) if version == "latest" else int(version)
        if not 1 <= version <= len(numbers):
            raise Refusal(40402, f"Version {version} not found.")
        number = numbers[version - 1]
        return {"subject": subject, "version": version, "id": number, **self.schemas[number - 1]}

    def is_compatible(self, subject, schema):
        latest = self.version(subject)
        if "schemaType" in latest or "schemaType" in schema:
            return latest.get("schemaType") == schema.get("schemaType")
        new, old = (avro.schema.parse(it["schema"]) for it in (schema, latest))
        verdict = ReaderWriterCompatibilityChecker().get_compatibility(new, old)
        return verdict.compatibility == SchemaCompatibilityType.compatible

    def descriptors(self, schema):
        """A Protobuf schema's files as protoc compiles them, its own last."""
        with tempfile.TemporaryDirectory() as folder:
            pending = [(MAIN, schema)]
            for name, file in pending:
                Path(folder, name).write_text(file["schema"])
                for it in file.get("references", []):
                    pending.append((it["name"], self.version(it["subject"], it["version"])))
            out, known = Path(folder, "out"), files("grpc_tools") / "_proto"
            flags = [f"-I{folder}", f"-I{known}", "--include_imports", f"-o{out}"]
            assert protoc.main(["protoc", *flags, MAIN]) == 0
            return FileDescriptorSet.FromString(out.read_bytes()).file

    def answer(self, method, path, schema):
        match method, path:
            case "GET", ["schemas", "ids", number]:
                if not 1 <= int(number) <= len(self.schemas):
                    raise Refusal(40403, f"Schema {number} not found")
                return self.schemas[int(number) - 1]
            case "GET", ["subjects", subject, "versions", version]:
                return self.version(subject, version)
            case "POST", ["subjects", subject, "versions"]:
                if subject in self.subjects and not self.is_compatible(subject, schema):
                    raise Refusal(409, "Schema being registered is incompatible")
                return {"id": self.store(subject, schema)}
            case "POST", ["subjects", subject]:
                for version in range(self.version(subject)["version"]):
                    if self.schemas[self.subjects[subject][version] - 1] == schema:
                        return self.version(subject, version + 1)
                raise Refusal(40403, "Schema not found")
            case "POST", ["compatibility", "subjects", subject, "versions", "latest"]:
                return {"is_compatible": self.is_compatible(subject, schema)}
        raise Refusal(404, "HTTP 404 Not Found")


def entry(text, kind, references):
    """As the API shows a schema, which leaves the defaults out."""
    whole = {"schema": text, "schemaType": kind != "AVRO" and kind, "references": references}
    return {name: value for name, value in whole.items() if value}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if registry.outage is not None:
            return self.reply(*registry.outage) if registry.outage else None
        try:
            login = registry.login and f"Basic {base64.b64encode(registry.login.encode()).decode()}"
            if login and self.headers["Authorization"] != login:
                raise Refusal(401, "Unauthorized")
            schema = entry(body.get("schema"), body.get("schemaType"), body.get("references"))
            path = [unquote(part) for part in url.path.split("/")[1:]]
            found = registry.answer(self.command, path, schema)
        except Refusal as refusal:
            code, message = refusal.args
            said = json.dumps({"error_code": code, "message": message})
            return self.reply(int(str(code)[:3]), said)
        if "format=serialized" in url.query and found.get("schemaType") == "PROTOBUF":
            compiled = registry.descriptors(found)[-1].SerializeToString()
            found = {**found, "schema": base64.b64encode(compiled).decode()}
        return self.reply(200, json.dumps(found))

    do_POST = do_GET

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
