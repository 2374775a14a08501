"""The APIs of the forges in forge.py, with their paging, rate limits and errors.

Each begins with open pull requests of other people, some from forks with a branch of the same
name as any that is asked for. Those that are opened later are added to the file `pulls`.
"""

import json
import re
import subprocess
import time
import zipfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlencode

import graphql

OTHERS = 60
NOT_FOUND = (404, {"message": "Not Found"})


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    body: dict
    http: object


def tip(repository, branch):
    command = ["git", "-C", f"{repository}.git", "rev-parse", "-q", "--verify"]
    found = subprocess.run([*command, f"refs/heads/{branch}"], check=False, capture_output=True)
    return found.stdout.decode().strip()


def merged_commit(pull):
    """While the file `merged` exists, it has the last commit of the latest pull request."""
    return Path("merged").read_text() if pull["number"] > OTHERS and Path("merged").exists() else ""


class Forge:
    """What a plain git host has, and what the others share."""

    def __init__(self):
        self.pulls = [
            {"number": number, "head": f"other-{number}", "base": "main", "repository": "team/app"}
            | {"title": f"Change {number}", "body": "", "is_fork": False}
            for number in range(1, OTHERS + 1)
        ]
        self.pulls[0] |= {"head": "arq/alice/dev.a", "is_fork": True}

    def answer(self, request):
        return self.limited() if Path("limited").exists() else self.serve(request)

    def limited(self):
        return 429, {"message": "Retry later"}, {"Retry-After": "120"}

    def serve(self, _):
        return NOT_FOUND

    def open(self, repository, head, base, **rest):
        """Returns the new pull request, or why there is none."""
        if not (tip(repository, head) and tip(repository, base)):
            return "invalid"
        if any(it["head"] == head and not it["is_fork"] for it in self.of(repository)):
            return "exists"
        pull = {"number": len(self.pulls) + 1, "repository": repository, "is_fork": False}
        self.pulls.append(pull | {"head": head, "base": base} | rest)
        with open("pulls", "a") as file:
            print(json.dumps(self.pulls[-1]), file=file)
        return self.pulls[-1]

    def of(self, repository):
        pulls = [it for it in self.pulls if not merged_commit(it)]
        return [it for it in pulls if it["repository"] == repository]

    def one(self, request, number):
        found = self.pulls[int(number) - 1 : int(number)]
        return (200, self.view(request, found[0])) if found else NOT_FOUND

    def page(self, request, items, size, path=None):
        number = int(request.query.get("page", 1))
        following = urlencode(request.query | {"page": number + 1})
        link = f'<https://{request.http.host}{path or request.path}?{following}>; rel="next"'
        headers = {"Link": link} if len(items) > number * size else {}
        return 200, items[(number - 1) * size : number * size], headers


class Gitea(Forge):
    def view(self, request, pull):
        source = "stranger/app" if pull["is_fork"] else pull["repository"]
        repository = {"full_name": source, "temp_clone_token": request.http.server.token}
        return {
            "number": pull["number"],
            "title": pull["title"],
            "html_url": f"https://{request.http.host}/{pull['repository']}/pull/{pull['number']}",
            "head": {"ref": pull["head"], "repo": repository, "sha": merged_commit(pull)},
            "state": "closed" if merged_commit(pull) else "open",
            "merged": bool(merged_commit(pull)),
        }

    def serve(self, request):
        found = re.fullmatch(r"/api/v1/repos/(.+)/pulls(?:/(\d+))?", request.path)
        if not found:
            return NOT_FOUND
        if found[2]:
            return self.one(request, found[2])
        if request.method == "GET":
            pulls = [self.view(request, it) for it in self.of(found[1])]
            return self.page(request, pulls, min(50, int(request.query.get("limit", 30))))
        return {
            "invalid": NOT_FOUND,
            "exists": (409, {"message": "pull request already exists for these targets"}),
        }.get(str(pull := self.open(found[1], **request.body))) or (201, self.view(request, pull))


class GitLab(Forge):
    def view(self, request, pull):
        project = f"https://{request.http.host}/{pull['repository']}"
        return {
            "iid": pull["number"],
            "web_url": f"{project}/-/merge_requests/{pull['number']}",
            "source_branch": pull["head"],
            "source_project_id": 8 if pull["is_fork"] else 7,
            "target_project_id": 7,
            "state": "merged" if merged_commit(pull) else "opened",
            "sha": merged_commit(pull),
        }

    def serve(self, request):
        found = re.fullmatch(r"/api/v4/projects/([^/]+)/merge_requests(?:/(\d+))?", request.path)
        if not found:
            return 404, {"error": "404 Not Found"}
        if found[2]:
            return self.one(request, found[2])
        project, body = unquote(found[1]), request.body
        if request.method == "GET":
            pulls = [it for it in self.of(project) if it["head"] == request.query["source_branch"]]
            return self.page(request, [self.view(request, it) for it in pulls], 1)
        text = {"title": body["title"], "body": body["description"]}
        pull = self.open(project, body["source_branch"], body["target_branch"], **text)
        return {
            "invalid": (400, {"message": {"target_branch": ["does not exist"]}}),
            "exists": (409, {"message": ["Another open merge request already exists"]}),
        }.get(str(pull)) or (201, self.view(request, pull))


class GitHub(Gitea):
    def limited(self):
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 125}
        return 403, {"message": "API rate limit exceeded"}, headers

    def serve(self, request):
        if request.path == "/api/graphql":
            return 200, {"data": Graph(self, request).run()}
        if request.path == "/api/v3/meta":
            return 200, {"installed_version": "3.19.0"}
        found = re.fullmatch(r"/api/v3/repos/([^/]+/[^/]+)/(.*)", request.path)
        if not found:
            return NOT_FOUND
        repository, rest = found.groups()
        if rest == "pulls":
            return self.serve_pulls(request, repository)
        if number := re.fullmatch(r"pulls/(\d+)", rest):
            if "diff" in request.http.headers.get("accept", ""):
                return 200, b"diff --git a/mock b/mock\n"
            return self.one(request, number[1])
        if rest.startswith("actions/"):
            return self.serve_actions(request, rest)
        return (201, {}) if rest.endswith("/comments") else NOT_FOUND

    def serve_pulls(self, request, repository):
        if request.method == "GET":
            head = request.query.get("head")
            owner = repository.partition("/")[0]
            pulls = self.of(repository)
            pulls = [it for it in pulls if head in (None, f"{owner}:{it['head']}")]
            pulls = [self.view(request, it) for it in pulls if not (head and it["is_fork"])]
            return self.page(request, pulls, 30, "/api/v3/repositories/7/pulls")
        pull = self.open(repository, **request.body)
        errors = {
            "invalid": {"resource": "PullRequest", "field": "base", "code": "invalid"},
            "exists": {"code": "custom", "message": "A pull request already exists"},
        }
        if isinstance(pull, str):
            return 422, {"message": "Validation Failed", "errors": [errors[pull]]}
        return 201, self.view(request, pull)

    def serve_actions(self, request, rest):
        base = f"https://{request.http.host}/api/v3/repos/team/app/actions"
        ended = {"status": "completed", "conclusion": "failure", "name": "test"}
        job = ended | {"id": 6, "run_id": 5, "steps": [ended | {"number": 1}]}
        run = ended | {"id": 5, "workflow_id": 4, "jobs_url": f"{base}/runs/5/jobs"}
        if rest.endswith("/logs"):
            Path("job.log").write_text("the check's own log\n")
            with zipfile.ZipFile("run.zip", "w") as archive:
                archive.write("job.log", "test/1_test.txt")
            stored = "job.log" if "/jobs/" in rest else "run.zip"
            return 302, b"", {"Location": request.http.storage_url(stored)}
        workflow = {"id": 4, "name": "CI"}
        return 200, {
            "actions/runs": {"total_count": 1, "workflow_runs": [run]},
            "actions/runs/5": run,
            "actions/runs/5/jobs": {"total_count": 1, "jobs": [job]},
            "actions/jobs/6": job,
            "actions/workflows": {"total_count": 1, "workflows": [workflow]},
        }.get(rest, workflow)


class Graph:
    """Answers one GraphQL request from nested dicts. A function stands for a field's arguments."""

    def __init__(self, forge, request):
        self.forge, self.request = forge, request
        with open("queries", "a") as file:
            print(json.dumps(request.body), file=file)
        definitions = graphql.parse(request.body["query"]).definitions
        self.fragments = {it.name.value: it for it in definitions if hasattr(it, "type_condition")}
        self.operation = next(it for it in definitions if hasattr(it, "operation"))

    def run(self):
        root = {
            "viewer": {"login": "alice"},
            "repository": lambda owner, name: self.repository(f"{owner}/{name}"),
            "node": lambda id: self.node(id),
            "search": self.connection([self.issue()]),
            "__type": {"fields": []},
            "createPullRequest": self.create,
            "updatePullRequest": self.update,
            "addComment": {"commentEdge": {"node": {"url": "https://git.example.com/comment"}}},
        }
        return self.select(root, self.operation)

    def select(self, value, node):
        if isinstance(value, list):
            return [self.select(it, node) for it in value]
        if value is None or not node.selection_set:
            return value
        result = {}
        for it in node.selection_set.selections:
            if any(directive.name.value == "skip" for directive in it.directives or ()):
                continue
            if it.kind == "field":
                field = value.get(it.name.value)
                variables = self.request.body.get("variables") or {}
                read = graphql.value_from_ast_untyped
                arguments = {a.name.value: read(a.value, variables) for a in it.arguments or ()}
                field = field(**arguments) if callable(field) else field
                result[(it.alias or it.name).value] = self.select(field, it)
                continue
            fragment = self.fragments[it.name.value] if it.kind == "fragment_spread" else it
            wanted = fragment.type_condition.name.value
            if value.get("__typename", wanted) == wanted:
                result |= self.select(value, fragment)
        return result

    def connection(self, nodes):
        return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}

    def node(self, id):
        kind, _, name = id.partition("_")
        if kind == "PR":
            return self.pull(self.forge.pulls[int(name) - 1])
        return self.issue() if kind == "I" else self.repository(name)

    def repository(self, name):
        def pulls(headRefName=None, **_):
            found = [it for it in self.forge.of(name) if headRefName in (None, it["head"])]
            return self.connection([self.pull(it) for it in found])

        owner, _, own_name = name.partition("/")
        return {
            "__typename": "Repository",
            "id": f"R_{name}",
            "name": own_name,
            "nameWithOwner": name,
            "owner": {"login": owner},
            "hasIssuesEnabled": True,
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
            "pullRequests": pulls,
            "pullRequest": lambda number: self.node(f"PR_{number}"),
            "issues": lambda **_: self.connection([self.issue()]),
            "issueOrPullRequest": lambda number: self.issue(),
            "issue": lambda number: self.issue(),
        }

    def issue(self):
        return {
            "__typename": "Issue",
            "id": "I_1",
            "number": 99,
            "state": "OPEN",
            "title": "The login is flaky",
            "body": "It fails on Mondays.",
            "repository": {"nameWithOwner": "team/app"},
            "comments": self.connection([{"body": "And on Fridays."}]),
            "parent": {"number": 1, "title": "A plan in another repository"},
        }

    def pull(self, pull):
        name, number = pull["repository"], pull["number"]
        source = self.repository("stranger/app" if pull["is_fork"] else name)
        check = {"__typename": "CheckRun", "name": "unit", "status": "COMPLETED"}
        rollup = {"contexts": self.connection([check | {"conclusion": "SUCCESS"}])}
        review = {"author": {"login": "bob"}, "state": "COMMENTED", "body": "Rename this."}
        return {
            "__typename": "PullRequest",
            "id": f"PR_{number}",
            "number": number,
            "url": f"https://git.example.com/{name}/pull/{number}",
            "state": "OPEN",
            "title": pull["title"],
            "body": pull["body"],
            "headRefName": pull["head"],
            "baseRefName": pull["base"],
            "isCrossRepository": pull["is_fork"],
            "repository": self.repository(name),
            "headRepository": source,
            "headRepositoryOwner": source["owner"],
            "reviews": self.connection([review]),
            "commits": self.connection([{"commit": {"statusCheckRollup": rollup}}]),
        }

    def create(self, input):
        text = {"title": input["title"], "body": input.get("body", "")}
        repository = input["repositoryId"].removeprefix("R_")
        pull = self.forge.open(repository, input["headRefName"], input["baseRefName"], **text)
        return {"pullRequest": self.pull(pull)}

    def update(self, input):
        pull = self.forge.pulls[int(input["pullRequestId"].removeprefix("PR_")) - 1]
        pull |= {key: input[key] for key in ("title", "body") if key in input}
        return {"pullRequest": self.pull(pull)}


KINDS = {"git": Forge, "gitea": Gitea, "gitlab": GitLab, "github": GitHub}
