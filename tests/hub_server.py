"""As much of the Hub's HTTP interface as downloads and uploads use, on loopback."""

import base64
import hashlib
import json
import re

from support import LoopbackServer

COMMIT = "c0ffee" + "0" * 34


class HubServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.repos = {}  # "owner/name", "datasets/owner/name" or "spaces/owner/name" -> files
        self.downloads, self.posts, self.variables = [], {}, {}
        self.cut_short = set()  # names of files whose transfer breaks off
        self.failing = {}  # a file's name -> the status that it gets

    def answer(self, method, path, query, body):
        if found := re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", path):
            return self._file(method, *found.groups())
        if method == "POST":
            self.posts[path] = body
        if path == "/api/repos/create":
            asked = json.loads(body)
            kind = f"{asked['type']}s/" if asked.get("type", "model") != "model" else ""
            name = f"{kind}{asked['organization']}/{asked['name']}"
            self.repos.setdefault(name, {})
            return 200, {"url": f"{self.url}/{name}"}
        if path == "/api/validate-yaml":
            return 200, {}
        kind, name, action = re.fullmatch(r"/api/(\w+)/([^/]+/[^/]+)/?([\w-]*).*", path).groups()
        repo = f"{kind}/{name}".removeprefix("models/")
        if repo not in self.repos:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        files = self.repos[repo]
        if action == "preupload":
            listed = json.loads(body)["files"]
            return 200, {
                "files": [f | {"uploadMode": "regular", "shouldIgnore": 0} for f in listed]
            }
        if action == "commit":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                if line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            return 200, {"commitUrl": f"{self.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT}
        if action == "tree":
            return 200, [
                {"type": "file", "path": n, "size": len(files[n]), "oid": COMMIT} for n in files
            ]
        if action == "variables":
            if body:
                asked = json.loads(body)
                self.variables[asked["key"]] = {"value": asked["value"]}
            return 200, self.variables
        if action == "hardware":
            return 200, {"stage": "BUILDING", "hardware": {}}
        runtime = {"stage": "RUNNING", "hardware": {"current": "cpu-basic"}}
        siblings = [{"rfilename": n} for n in files]
        return 200, {"id": name, "sha": COMMIT, "siblings": siblings, "runtime": runtime}

    def _file(self, method, repo, revision, name):
        commit = revision if len(revision) == 40 else COMMIT
        if name in self.failing:
            return self.failing[name], {}
        if repo not in self.repos:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        if name not in self.repos[repo]:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        content = self.repos[repo][name]
        headers = {
            "X-Repo-Commit": commit,
            "ETag": hashlib.sha256(content).hexdigest(),
            "Content-Length": len(content),
        }
        if method == "GET":
            self.downloads.append((repo, revision, name))
        return 200, content[:100] if name in self.cut_short else content, headers
