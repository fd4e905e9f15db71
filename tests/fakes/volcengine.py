"""A strict stand-in for Volcengine's video evaluation API.

It refuses any request that differs from the published contract. The real service's replies are
not public: their envelope, codes, statuses and paging here are assumptions.
"""

from email import message_from_bytes, policy

from tests.support.service import Reply

KEY = "vk-7Hq2/Zr9+t4LmX0e"
PREFIX = "/datatester/compass/api/v3/survey"
FIXED = {"form_id": 0, "agent_id": 125, "audience_id": 3664529}
OPTIONAL = {
    "prompt": lambda value: isinstance(value, str) and value,
    "language": lambda value: value in ("auto", "zh", "en"),
    "is_typical_user_enabled": lambda value: value is True,
    "typical_user_count": lambda value: type(value) is int and value >= 1,
    "typical_user_selection_mode": lambda value: value in ("VIEWPOINT", "PROFILE"),
    "is_report_enabled": lambda value: value is True,
}
FREE_VIDEOS = 10


def success(data):
    return {"code": 0, "message": "success", "data": data}


def _bad(why, status=400):
    return Reply.of({"code": status, "message": why}, status)


class Volcengine:
    """`instead` maps a step (upload, create, list, detail) to a function that answers for it.

    When that function returns None, the step is answered as usual.
    """

    def __init__(self, serve):
        self.uploads, self.created, self.tasks, self.steps = [], [], [], []
        self.instead, self.largest_page = {}, 100
        self.service = serve(self._answer)
        self.env = {
            "BYTED_AIRESEARCH_VIDEOEVAL_BASE_URL": self.service.url,
            "BYTED_AIRESEARCH_VIDEOEVAL_API_KEY": KEY,
        }

    def add_task(self, **fields):
        number = 7001 + len(self.tasks)
        times = {"created_at": "2026-03-02 09:15:00", "updated_at": "2026-03-02 09:40:00"}
        self.tasks.append({"id": number, "name": f"Task {number}", **times, **fields})
        return self.tasks[-1]

    def _answer(self, request):
        routes = {"POST /attachment": "upload", "POST /task": "create", "GET /task": "list"}
        route = f"{request.method} {request.path.removeprefix(PREFIX)}"
        step = "detail" if route.startswith("GET /task/") else routes.get(route)
        self.steps.append(step)
        if not step or not request.path.startswith(PREFIX):
            return _bad("no such endpoint", 404)
        if request.headers.get_all("Authorization") != [f"bearer {KEY}"]:
            return _bad(f"invalid credentials: {request.headers['Authorization']}", 401)
        if request.headers["x-product-version"] != "20":
            return _bad("wrong product version")
        if step in self.instead and (reply := self.instead[step](request)) is not None:
            return reply
        return getattr(self, f"_{step}")(request)

    def _upload(self, request):
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        form = message_from_bytes(head + request.body, policy=policy.HTTP)
        parts = list(form.iter_parts())
        if form.get_content_type() != "multipart/form-data" or form.defects or len(parts) != 1:
            return _bad("expected a form with one part")
        part, data = parts[0], parts[0].get_payload(decode=True)
        if part.get_param("name", header="Content-Disposition") != "file":
            return _bad("the part must be called file")
        if part.get_content_type() != "video/mp4" or part.get_filename()[-4:].lower() != ".mp4":
            return _bad("only video/mp4 is taken")
        if data[4:8] != b"ftyp" or len(data) > 52_428_800:
            return _bad("not an MP4 within 50 MB")
        self.uploads.append((part.get_filename(), data))
        number = 500 + len(self.uploads)
        return success({"id": number, "url": f"{self.service.url}/stored/{number}"})

    def _create(self, request):
        if request.headers["Content-Type"] != "application/json":
            return _bad("expected JSON")
        body = request.json
        ids = body.pop("attachment_ids", [])
        known = [str(501 + n) for n in range(len(self.uploads))]
        if not 1 <= len(ids) <= 10 or any(each not in known for each in ids):
            return _bad("unknown attachments")
        if {name: body.pop(name, None) for name in FIXED} != FIXED:
            return _bad("wrong fixed fields")
        if not all(name in OPTIONAL and OPTIONAL[name](value) for name, value in body.items()):
            return _bad("wrong optional fields")
        if len(ids) + sum(len(task["attachment_ids"]) for task in self.created) > FREE_VIDEOS:
            return {"code": 40301, "message": "Free usage limit reached", "data": None}
        self.created.append(request.json)
        return success(self.add_task(status="TASK_RUNNING", prompt=body.get("prompt")))

    def _list(self, request):
        query = request.query
        page = int(query.pop("page"))
        if query != {"page_size": "100", "agent_id": "125"}:
            return _bad("wrong query")
        rows = self.tasks[(page - 1) * self.largest_page : page * self.largest_page]
        return success({"list": rows, "page": {"current": page, "total": len(self.tasks)}})

    def _detail(self, request):
        wanted = request.path.removeprefix(f"{PREFIX}/task/")
        task = next((task for task in self.tasks if str(task["id"]) == wanted), None)
        return success(task) if task else {"code": 40400, "message": "task not found"}
