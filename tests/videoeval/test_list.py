"""`list`, and its pages."""

import pytest

from tests.fakes.volcengine import success


def add_tasks(volcengine, count):
    return [volcengine.add_task(status="FINISHED")["id"] for _ in range(count)]


def ids(done):
    return [item["task_id"] for item in done.json["data"]["items"]]


def test_tasks_are_shown_as_a_table(cli, volcengine):
    volcengine.add_task(name="夏季广告", status="FINISHED", owner="not shown")
    volcengine.add_task(status=2, created_at=1_700_000_000, updated_at=1_700_000_060_000)
    lines = cli("list").out.splitlines()
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in lines if "│" in line]
    assert rows == [
        ["Task", "Name", "Status", "Created", "Updated"],
        ["7001", "夏季广告", "FINISHED", "2026-03-02 09:15:00", "2026-03-02 09:40:00"],
        ["7002", "Task 7002", "2", "2023-11-14 22:13 UTC", "2023-11-14 22:14 UTC"],
    ]
    assert [request.query for request in volcengine.service.requests] == [
        {"page": "1", "page_size": "100", "agent_id": "125"}
    ]


def test_json_holds_the_items_and_the_page(cli, volcengine):
    volcengine.add_task(status="FINISHED", owner="not shown")
    data = cli("list", "--json").json["data"]
    assert data["page"] == {"current": 1, "total": 1}
    assert data["items"] == [
        {
            "task_id": 7001,
            "name": "Task 7001",
            "status": "FINISHED",
            "created_at": "2026-03-02 09:15:00",
            "updated_at": "2026-03-02 09:40:00",
        }
    ]


@pytest.mark.parametrize("rows", [[], None])
def test_no_tasks_is_no_error(cli, volcengine, rows):
    volcengine.instead["list"] = lambda _: success({"list": rows})
    done = cli("list")
    assert (done.code, done.out) == (0, "No tasks were found.\n")


def test_a_full_page_points_to_the_next(cli, volcengine):
    made = add_tasks(volcengine, 130)
    assert "There may be more: add `--page 2`" in cli("list").out
    second = cli("list", "--page", "2", "--json")
    assert (ids(second), second.json["data"]["next_page"]) == (made[100:], None)


@pytest.mark.parametrize("largest_page", [100, 30])
def test_all_reads_every_page_whatever_its_size(cli, volcengine, largest_page):
    volcengine.largest_page = largest_page
    made = add_tasks(volcengine, 200)
    assert ids(cli("list", "--all", "--json")) == made


def test_all_ends_when_the_service_ignores_the_page(cli, volcengine):
    made = add_tasks(volcengine, 100)
    volcengine.instead["list"] = lambda _: success({"list": volcengine.tasks})
    done = cli("list", "--all", "--json")
    assert (ids(done), len(volcengine.steps)) == (made, 2)
    assert done.json["data"]["next_page"]


def test_a_failure_on_a_later_page_is_not_a_short_list(cli, volcengine):
    add_tasks(volcengine, 130)
    volcengine.instead["list"] = lambda asked: {"code": 7} if asked.query["page"] == "2" else None
    done = cli("list", "--all")
    assert (done.code, done.out) == (5, "")
