"""Made-up AWS and Google credentials, and their token endpoints on loopback."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.certificates import save

# In every secret. An AWS key's secret is MARK-<its id>, which is how the broker knows it.
MARK = "hunter2"
ACCOUNT = "app@shop.iam.invalid"
ROLE = "arn:aws:iam::123456789012:role/app"

MSK_HANDLER = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler"
GCP_HANDLER = "com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler"


def iam_login(options=""):
    return f"software.amazon.msk.auth.iam.IAMLoginModule required {options};"


def aws_key(key_id):
    return {"AWS_ACCESS_KEY_ID": key_id, "AWS_SECRET_ACCESS_KEY": f"{MARK}-{key_id}"}


def decoded(part):
    return base64.urlsafe_b64decode(part + "==").decode()


class Clouds:
    """`env` hides this machine's own credentials, and leaves the libraries only this server.

    In `env`, None unsets a variable. `refusing` makes every request for a token fail.
    """

    def __init__(self, folder):
        self.folder = folder
        self.refusing = False
        self.forms = []
        self.escapes = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.clouds = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        theirs = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_")
        self.env = {name: None for name in os.environ if name.startswith(theirs)} | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": folder / "aws-config",
            "AWS_SHARED_CREDENTIALS_FILE": folder / "aws-credentials",
            "AWS_ENDPOINT_URL": self.url,
            "BOTO_CONFIG": folder / "boto",
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
            "GCE_METADATA_IP": self.url.removeprefix("http://"),
            "CLOUDSDK_CONFIG": folder / "gcloud",
            "GOOGLE_CLOUD_PROJECT": "shop",
            # A request for any other host ends here, in `escapes`.
            "http_proxy": self.url,
            "https_proxy": self.url,
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert self.escapes == []

    def aws_profile(self, name, key_id, secret=None):
        secret = secret or f"{MARK}-{key_id}"
        text = f"[{name}]\naws_access_key_id={key_id}\naws_secret_access_key={secret}\n"
        save(self.folder / "aws-credentials", text)

    def service_account(self):
        key = rsa.generate_private_key(65537, 2048)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        return self._google_file(
            type="service_account", client_email=ACCOUNT, private_key=pem, token_uri=self.url
        )

    def federated_identity(self):
        return self._google_file(
            type="external_account",
            audience="pool",
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            token_url=self.url,
            credential_source={"file": str(save(self.folder / "subject", MARK))},
        )

    def _google_file(self, **fields):
        path = save(self.folder / "google.json", json.dumps(fields))
        return {"GOOGLE_APPLICATION_CREDENTIALS": path}

    def respond(self, form):
        self.forms.append(form)
        if form.get("Action") == "AssumeRole":
            return self._assume_role()
        if self.refusing:
            return 400, json.dumps({"error": "invalid_grant", "error_description": MARK})
        owner = "federated"
        if "assertion" in form:
            owner = json.loads(decoded(form["assertion"].split(".")[1]))["iss"]
        return 200, json.dumps({"access_token": f"{MARK}-{owner}", "expires_in": 3600})

    def _assume_role(self):
        if self.refusing:
            error = f"<Code>AccessDenied</Code><Message>{MARK}</Message>"
            return 403, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>"
        return 200, (
            "<AssumeRoleResponse><AssumeRoleResult><Credentials>"
            f"<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>{MARK}-ROLE</SecretAccessKey>"
            f"<SessionToken>{MARK}/session+token=</SessionToken>"
            "</Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not self.path.startswith("/"):
            return self.do_GET()
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        form["authorization"] = self.headers["Authorization"]
        status, body = self.server.clouds.respond(form)
        self.send_response(status)
        self.end_headers()
        return self.wfile.write(body.encode())

    def do_GET(self):
        self.server.clouds.escapes.append(self.requestline)
        self.send_error(403)

    do_PUT = do_CONNECT = do_GET

    def log_message(self, *_):
        pass
