"""What people do in the UI, in a real browser against a real server."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support.product import PASSWORD
from tests.support.waiting import wait_for
from tests.support.web import Visitor, chromium, serve_dags, tab
from turbofan.protocol.commands import AwaitRun, GetPools, PoolSettings, PutPools, TriggerRun, Why
from turbofan.store.queries.runs import RUNS, get_run
from turbofan.store.secrets import connections, variables

DAGS = """
import logging, time
from datetime import datetime
from pathlib import Path
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG, Label, Param, TaskGroup, task
from airflow.sdk.log import mask_secret

HERE = Path(__file__).parent.parent
log = logging.getLogger("dags")

def wait_for_file(name):
    while not (HERE / name).exists():
        time.sleep(0.05)

mask_secret("hunter3")
params = {"times": Param(1, type="integer", maximum=3), "api_token": "hunter2"}
params |= {"address": "me:hunter3@crm", "hosts": ["me:hunter3@crm"]}

with DAG("greet", tags=["polite"], params=params):
    @task
    def numbers(params=None):
        wait_for_file("greet")
        assert (params["api_token"], params["hosts"]) == ("hunter2", ["me:hunter3@crm"])
        return list(range(params["times"]))

    with TaskGroup("voices"):
        said = task(lambda n: n, task_id="say").expand(n=numbers())
    said >> EmptyOperator(task_id="leave")

with DAG("chatty", is_paused_upon_creation=False):
    @task
    def talk(ti=None):
        (HERE / "log_url").write_text(ti.log_url)
        log.warning("the first needle")
        print("\\n".join(f"filler {n}" for n in range(700)), flush=True)
        wait_for_file("chatty")
        log.info("the last needle")

    talk()

with DAG("trainer", is_paused_upon_creation=False):
    task(lambda: 1, task_id="train", pool="gpu", pool_slots=2)()

with DAG("tuner"):
    task(lambda n: n, task_id="tune", pool="gpu").stream(n=[1], concurrency=3)

with DAG("loader"):
    task(lambda: 1, task_id="load", pool="db")()

with DAG("single", max_active_runs=1, is_paused_upon_creation=False):
    task(lambda: 1, task_id="load", pool="absent")()

with DAG("fetcher", is_paused_upon_creation=False):
    @task
    def fetch(n):
        with (HERE / "fetched").open("a") as file:
            file.write(f"{n} ")
        log.info("fetching page %d", n)
        if n in (20, 40) and not (HERE / "mended").exists():
            raise ValueError(f"page {n} is torn")

    fetch.stream(n=[10, 20, 30, 40]) >> EmptyOperator(task_id="after")

with DAG("halves", is_paused_upon_creation=False):
    task(lambda n: n and wait_for_file("never"), task_id="half").expand(n=[0, 1])

with DAG("flaky", is_paused_upon_creation=False):
    task(lambda: 1 / 0, task_id="divide", retries=1, retry_delay=3600)()

with DAG("picky", params={
    "at": Param("2026-01-31T09:00:00+00:00", type="string", format="date-time"),
    "kept": Param("2026-01-31T09:00:00Z", type="string", format="date-time"),
    "day": Param("2026-01-31", type="string", format="date", description_md="The **last** one"),
    "clock": Param("09:00:00", type="string", format="time"),
    "colours": Param(["red"], type="array", items={"enum": ["red", "green", "blue"]}),
}):
    EmptyOperator(task_id="only")

with DAG("linked"):
    wait = ExternalTaskSensor(task_id="wait", external_dag_id="daily")
    wait >> Label("then") >> TriggerDagRunOperator(task_id="go", trigger_dag_id="loader")

LONG = "a_name_without_any_space_" * 4
with DAG(LONG, tags=[LONG], is_paused_upon_creation=False):
    ApprovalOperator(task_id=LONG, subject=LONG)
    task(lambda: 1, task_id="held", pool=LONG)()

with DAG("daily", schedule="@daily", start_date=datetime(2020, 1, 1)):
    EmptyOperator(task_id="only")
"""


@pytest.fixture(scope="module")
def server(shared_product):
    return serve_dags(shared_product, DAGS, "greet", "fetcher")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def session(server):
    cookies = Visitor.of(server).client.cookies
    return [{"name": name, "value": value, "url": server.url} for name, value in cookies.items()]


@pytest.fixture
def page(browser, server, session):
    with tab(browser, server, timezone_id="Asia/Tokyo") as page:
        page.context.add_cookies(session)
        yield page


def press(within, name):
    within.locator("a, button").filter(has_text=re.compile(f"^{re.escape(name)}$")).click()


def dialog(page):
    return page.get_by_role("dialog")


def state(page):
    return page.locator(".head .state")


def test_a_link_leads_through_the_login_to_its_page_until_signing_out(browser, server):
    with tab(browser, server) as page:
        page.goto("/dags?q=gree")
        page.get_by_label("User name").fill("admin")
        page.get_by_label("Password").fill("guess")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("wrong")
        page.get_by_label("Password").fill(PASSWORD)
        press(page, "Sign in")
        expect(page.locator("a.name")).to_have_text(["greet"])
        assert page.evaluate("document.cookie") == ""

        page.get_by_label("Sign out").click()
        page.wait_for_url("**/login")
        page.goto("/dags")
        expect(page.get_by_label("Password")).to_be_visible()


def test_a_run_is_triggered_with_params_watched_to_its_end_and_cleared(page, shared_product):
    page.goto("/dags")
    page.get_by_label("Trigger greet").click()
    times = dialog(page).get_by_label("times")
    times.fill("7")
    assert "hunter" not in dialog(page).inner_html()
    dialog(page).get_by_text("Run id, logical date").click()
    dialog(page).get_by_label("Run id").fill("first")
    dialog(page).get_by_label("Logical date", exact=True).fill("2024-05-01")
    dialog(page).get_by_label("Logical date, time").fill("09:00")
    press(dialog(page), "Trigger")
    expect(times).to_have_accessible_description("7 is greater than the maximum of 3.")
    expect(times).to_have_value("7")
    expect(times).to_be_focused()
    times.fill("2")
    press(dialog(page), "Trigger")

    page.wait_for_url("**/dags/greet/runs/first")
    expect(state(page)).to_have_text("running")
    (shared_product.folder / "greet").touch()
    expect(state(page)).to_have_text("success")
    expect(page.locator(".node", has_text="say")).to_contain_text("2 of 2 done")
    expect(page.locator(".facts")).to_contain_text("2024-05-01 09:00:00")
    with shared_product.database.read() as connection:
        run = get_run(connection, "greet", "first")
    assert (run.conf, run.logical_date) == ({"times": 2}, datetime(2024, 5, 1, tzinfo=UTC))

    page.get_by_label("Fold voices").click()
    expect(page.locator(".node .box")).to_have_count(2)
    page.reload()
    expect(page.locator(".node", has_text="voices")).to_contain_text("3 of 3 done")

    page.goto("/dags/greet/runs/first/tasks/voices.say/mapped/1")
    press(page, "Clear")
    touched = dialog(page).locator(".touched li > :first-child")
    expect(touched).to_have_text(["voices.say", "leave"])
    dialog(page).get_by_label("Downstream").uncheck()
    expect(touched).to_have_text(["voices.say"])
    press(dialog(page), "Clear")
    expect(page.get_by_label("Tries").get_by_role("link")).to_have_text(["Try 1", "Try 2"])
    expect(state(page)).to_have_text("success")


def test_dates_have_pickers_and_fixed_choices_have_boxes(page, shared_product):
    page.goto("/dags/picky")
    press(page, "Trigger")
    expect(dialog(page).get_by_label("at, time")).to_have_value("18:00")
    expect(dialog(page).locator(".hint strong")).to_have_text("last")
    for label, value in {"at, time": "20:30", "day": "2026-02-01", "clock": "17:45"}.items():
        dialog(page).get_by_label(label, exact=True).fill(value)
    dialog(page).get_by_label("blue").check()
    press(dialog(page), "Trigger")
    page.wait_for_url("**/runs/*")
    with shared_product.database.read() as connection:
        assert RUNS.where(dag_id="picky").first(connection).conf == {
            "at": "2026-01-31T11:30:00+00:00",
            "kept": "2026-01-31T09:00:00Z",
            "day": "2026-02-01",
            "clock": "17:45:00",
            "colours": ["red", "blue"],
        }


def test_a_link_with_dates_means_the_same_times_in_another_zone(page):
    page.goto("/dag_runs?after=2026-01-31&after.time=20:00&zone=Europe/Paris")
    expect(page.get_by_label("From", exact=True)).to_have_value("2026-02-01")
    page.get_by_label("Any state").select_option("failed")
    page.wait_for_url("**after=2026-02-01&after.time=04%3A00&zone=Asia%2FTokyo")


def test_a_secret_in_a_params_default_is_kept_from_the_api_as_from_the_form(server):
    params = server.api.get("/api/v2/dags/greet/details").json()["params"]
    shown = {name: param["value"] for name, param in params.items()}
    assert shown == {"times": 1, "api_token": "***", "address": "***", "hosts": "***"}


def test_a_pool_is_created_edited_renamed_and_deleted(page, shared_product):
    def settings():
        return {pool.name: pool.settings for pool in shared_product.call(GetPools())}

    page.goto("/dags")
    press(page.get_by_role("region", name="Admin"), "Pools")
    press(page, "+ Pool")
    dialog(page).get_by_label("Name").fill("db")
    dialog(page).get_by_label("Slots").fill("many")
    dialog(page).get_by_label("Description").fill("The warehouse")
    dialog(page).get_by_label("Deferred tasks count").check()
    press(dialog(page), "Save")
    expect(dialog(page).get_by_label("Slots")).to_have_accessible_description(
        "Enter a whole number."
    )
    dialog(page).get_by_label("Slots").fill("4")
    press(dialog(page), "Save")
    expect(page.get_by_role("row", name="The warehouse")).to_be_visible()
    assert settings()["db"] == PoolSettings("db", 4, "The warehouse", True)

    page.get_by_label("Edit db").click()
    dialog(page).get_by_label("Name").fill("db/main")
    dialog(page).get_by_label("Slots").fill("-1")
    dialog(page).get_by_label("Deferred tasks count").uncheck()
    press(dialog(page), "Save")
    expect(dialog(page).get_by_role("alert")).to_contain_text("1 DAG names db: loader")
    assert "db/main" not in settings()
    press(dialog(page), "Rename and save")
    expect(page.get_by_label("Missing pools")).to_contain_text("loader")
    assert settings()["db/main"] == PoolSettings("db/main", -1, "The warehouse", False)

    shared_product.call(PutPools((PoolSettings("db", 1),)))
    page.get_by_label("Delete db", exact=True).click()
    expect(dialog(page).get_by_role("link", name="loader")).to_be_visible()
    press(dialog(page), "Delete")
    expect(page.get_by_label("Delete db", exact=True)).to_have_count(0)
    assert settings().get("db") is None and "db/main" in settings()


def test_a_task_waits_for_a_missing_pool_and_starts_once_it_is_created(page, shared_product):
    shared_product.call(TriggerRun("trainer", "r"))
    page.goto("/dags/trainer/runs/r/tasks/train")
    expect(page.get_by_label("Why it waits")).to_contain_text("'gpu', which does not exist")

    other = page.context.new_page()
    other.goto("/dags")
    press(other.get_by_role("row", name="trainer"), "pool gpu is missing")
    row = other.get_by_label("Missing pools").get_by_role("row", name="gpu")
    expect(row).to_contain_text("1 task waiting")
    press(row, "Create")
    expect(dialog(other).get_by_label("Slots")).to_have_value("3")
    press(dialog(other), "Save")

    expect(state(page)).to_have_text("success")
    expect(page.get_by_label("Why it waits")).to_have_count(0)
    expect(page.get_by_role("log")).to_contain_text("Worker startup parse complete")
    expect(page.get_by_label("Start-up")).to_contain_text("Mostly the")

    page.goto("/dags/trainer/runs/r/timeline")
    phases = page.get_by_role("row", name="train").locator(".phase title")
    expect(phases).to_have_text(
        [re.compile(f"^{p}") for p in ("Waiting for pool gpu", "Start-up", "Running")]
    )


def test_a_queued_run_links_to_the_run_that_holds_it_which_can_be_cancelled(page, shared_product):
    shared_product.call(TriggerRun("single", "ahead"))
    shared_product.call(TriggerRun("single", "behind"))
    page.goto("/dags/single/runs/behind")
    expect(page.get_by_label("Why it waits")).to_contain_text("max_active_runs is 1")
    page.get_by_label("Why it waits").get_by_role("link", name="ahead").click()
    page.wait_for_url("**/runs/ahead")
    press(page, "Cancel run")
    expect(dialog(page).locator(".touched")).to_contain_text("1 task instance")
    expect(state(page)).to_have_text("running")
    press(dialog(page), "Cancel run")
    expect(state(page)).to_have_text("failed")

    page.goto("/dags/single/runs/behind/tasks/load")
    press(page, "Mark as…")
    press(dialog(page), "Mark as success")
    expect(state(page)).to_have_text("success")


def test_a_cancel_leaves_alone_what_has_ended(page, shared_product):
    shared_product.call(TriggerRun("halves", "r"))
    page.goto("/dags/halves/runs/r/tasks/half")
    states = page.locator("tbody .state")
    expect(states).to_have_text(["success", "running"])
    press(page, "Cancel")
    press(dialog(page), "Cancel task")
    expect(states).to_have_text(["success", "failed"])

    shared_product.call(AwaitRun("halves", "r"))
    page.goto("/dags/halves/runs/r/cancel")
    expect(page.get_by_role("alert")).to_contain_text("has already ended")


def test_a_task_up_for_retry_shows_its_traceback_and_when_it_is_due(page, shared_product):
    shared_product.call(TriggerRun("flaky", "r"))
    page.goto("/dags/flaky/runs/r/tasks/divide")
    expect(state(page)).to_have_text("up for retry")
    expect(page.locator(".traceback")).to_contain_text("ZeroDivisionError: division by zero")
    page.get_by_label("Search the log").fill("ZeroDivisionError: division")
    expect(page.locator(".line")).to_have_count(1)
    expect(page.locator(".traceback")).to_be_visible()
    (waiter,) = shared_product.call(Why("flaky", "r"))
    due = waiter.reason.until.astimezone(ZoneInfo("Asia/Tokyo"))
    expect(page.get_by_label("Why it waits")).to_contain_text(f"due at {due:%Y-%m-%d %H:%M:%S} (in")


def test_only_the_failed_items_of_a_stream_are_retried(page, shared_product):
    shared_product.call(TriggerRun("fetcher", "r"))
    page.goto("/dags/fetcher/runs/r/tasks/fetch/failed_items")
    expect(state(page)).to_have_text("failed")
    expect(page.get_by_label("Stream")).to_contain_text("4 of 4 items")
    expect(page.locator(".items tbody tr")).to_contain_text(["page 20 is torn", "page 40 is torn"])
    press(page.get_by_role("row", name="page 40"), "Log lines")
    expect(page.locator(".line", has_text="fetching")).to_contain_text(["fetching page 40"])
    expect(page.locator(".line", has_text="fetching")).to_have_count(1)

    (shared_product.folder / "mended").touch()
    press(page, "Retry failed items")
    expect(dialog(page).locator(".touched li > :first-child")).to_have_text(["fetch", "after"])
    press(dialog(page), "Retry failed items")
    expect(state(page)).to_have_text("success")
    assert shared_product.call(AwaitRun("fetcher", "r")) == "success"
    assert (shared_product.folder / "fetched").read_text() == "10 20 30 40 20 40 "
    press(page, "XCom")
    expect(page.locator(".properties")).to_contain_text("A reference to the items of a stream")


def test_a_log_follows_keeps_its_place_and_is_searched_beyond_the_screen(page, shared_product):
    shared_product.call(TriggerRun("chatty"))
    file = shared_product.folder / "log_url"
    log_url = wait_for(lambda: file.exists() and file.read_text())
    page.goto(log_url)
    expect(page.get_by_role("link", name="Logs")).to_have_attribute("aria-current", "page")
    log = page.get_by_role("log")
    expect(log).to_contain_text("filler 699")
    page.reload()
    expect(log).not_to_contain_text("the first needle")
    log.evaluate("log => log.scrollTop = 300")

    (shared_product.folder / "chatty").touch()
    expect(log).to_contain_text("the last needle")
    expect(state(page)).to_have_text("success")
    assert log.evaluate("log => log.scrollTop") == 300
    press(log, "Show earlier lines")
    expect(log.locator(".line", has_text="filler")).to_have_count(700)

    page.keyboard.press("/")
    page.keyboard.type("NEEDLE")
    expect(log.locator(".line p")).to_have_text(["the first needle", "the last needle"])
    page.get_by_label("Every level").select_option("warning")
    expect(log.locator(".line p")).to_have_text(["the first needle"])
    assert page.url.endswith("?q=NEEDLE&level=warning&try_number=1")


def test_a_live_update_keeps_focus_scroll_and_what_was_typed(page, shared_product):
    shared_product.call(PutPools(tuple(PoolSettings(f"many_{n:02}", 1) for n in range(30))))
    page.goto("/pools")
    button = page.get_by_label("Edit many_29")
    button.focus()
    top = button.bounding_box()["y"]
    shared_product.call(PutPools((PoolSettings("many_00a", 1), PoolSettings("many_29", 77))))
    expect(page.get_by_role("row", name="many_29")).to_contain_text("77")
    expect(button).to_be_focused()
    assert page.evaluate("scrollY") > 0 and button.bounding_box()["y"] == pytest.approx(top, abs=50)

    page.keyboard.press("Enter")
    description = dialog(page).get_by_label("Description")
    description.fill("half a thou")
    shared_product.call(PutPools((PoolSettings("many_28", 88),)))
    expect(page.locator("tr", has_text="many_28")).to_contain_text("88")
    expect(description).to_have_value("half a thou")
    expect(description).to_be_focused()
    page.keyboard.press("Escape")
    expect(button).to_be_focused()


def test_a_password_survives_a_refused_form_without_coming_back(page, shared_product):
    page.goto("/connections")
    press(page, "+ Connection")
    for label, value in {"Connection id": "crm", "Type": "http", "Port": "x"}.items():
        dialog(page).get_by_label(label).fill(value)
    dialog(page).get_by_label("Password").fill("hunter2")
    with page.expect_response("**/connections/new") as refusal:
        press(dialog(page), "Save")
    assert "hunter2" not in refusal.value.text()
    expect(dialog(page).get_by_label("Port")).to_be_focused()
    dialog(page).get_by_label("Port").fill("443")
    press(dialog(page), "Save")
    expect(page.get_by_role("row", name="crm")).to_be_visible()
    database = shared_product.database
    with database.read() as connection:
        assert connections.get(connection, database.cipher, "crm").password == "hunter2"


def test_a_variables_secrets_are_kept_or_replaced_on_purpose(page, shared_product):
    stored = '[\n{"host": "Zürich", "token": "one"},\r\n{"n": 1.10, "token": "two"}\n]'
    database = shared_product.database
    with database.write() as connection:
        variables.put(connection, database.cipher, [variables.Variable("hosts", stored)])
    page.goto("/variables")
    page.get_by_label("Edit hosts").click()
    second = dialog(page).get_by_role("radiogroup").nth(1)
    expect(second.get_by_label("New token")).to_be_hidden()
    second.get_by_label("Replace").check()
    second.get_by_label("New token").fill('t"3\n')
    press(dialog(page), "Save")
    expect(dialog(page)).to_contain_text("ends with a line break")
    second.get_by_label("New token").press("Backspace")
    press(dialog(page), "Save")
    expect(dialog(page)).to_be_hidden()
    with database.read() as connection:
        saved = variables.get(connection, database.cipher, "hosts").value
    assert saved == stored.replace("two", 't\\"3')


def test_a_backfill_shows_its_runs_before_it_creates_them(page, shared_product):
    page.goto("/dags/daily")
    press(page, "Backfill")
    page.route("**/backfills/new?*", lambda route: route.fulfill(body="Bad gateway"))
    dialog(page).get_by_label("From", exact=True).fill("2021-03-01")
    dialog(page).get_by_label("To", exact=True).fill("2021-03-03")
    expect(dialog(page).get_by_role("alert")).to_contain_text("could not be loaded")
    page.unroute("**/backfills/new?*")
    press(dialog(page), "Try again")
    expect(dialog(page).locator(".touched")).to_contain_text("This creates 3 runs")
    with shared_product.database.read() as connection:
        assert RUNS.where(dag_id="daily").count(connection) == 0
    press(dialog(page), "Start backfill")
    expect(page.get_by_label("Why it waits")).to_contain_text("paused")
    page.get_by_role("switch").click()
    expect(page.get_by_role("row", name="Backfill 1").get_by_label("success")).to_be_visible()


def test_a_files_labels_triggers_and_sensors_are_drawn(page):
    page.goto("/dags/linked/graph")
    expect(page.locator(".edges text")).to_contain_text(["then"])
    press(page.get_by_label("Views"), "Dependencies")
    expect(page.locator(".node title")).to_have_text(["daily", "linked", "loader"])


def test_rows_are_ticked_and_marked_with_the_keyboard_alone(page, shared_product):
    for run_id in ("one", "two"):
        shared_product.call(TriggerRun("tuner", run_id))
    page.goto("/dags/tuner/runs")
    page.get_by_label("Select tuner one").press("Space")
    expect(page.get_by_text("Selected rows")).to_be_visible()
    page.get_by_role("button", name="Mark…").press("Enter")
    expect(dialog(page)).to_contain_text("Mark 1 selected run")
    dialog(page).get_by_role("button", name="Mark as success").press("Enter")
    expect(page.locator("tbody .state")).to_have_text(["queued", "success"])
    expect(page.get_by_text("All matching rows")).to_be_visible()

    page.goto("/dags/tuner")
    page.locator(".grid tbody th a").press("ArrowRight")
    page.keyboard.press("Enter")
    page.wait_for_url("**/runs/one/tasks/tune")


def test_a_new_token_is_ready_to_be_copied_with_the_keyboard(page):
    page.goto("/tokens")
    page.get_by_role("link", name="+ Token").press("Enter")
    expect(page.get_by_label("Name")).to_be_focused()
    page.keyboard.type("deploy\n")
    token = page.get_by_role("dialog").get_by_role("textbox", name="Token")
    expect(token).to_be_focused()
    assert token.evaluate("e => e.selectionEnd - e.selectionStart") == len(token.input_value()) > 30
    page.keyboard.press("Escape")
    expect(page.get_by_role("row", name="deploy")).to_be_visible()


def test_long_names_push_nothing_out_of_view(page, shared_product):
    name = "a_name_without_any_space_" * 4
    shared_product.call(TriggerRun(name, "long"))
    page.goto(f"/dags/{name}/runs/long")
    page.get_by_label("Why it waits").get_by_role("link", name="Inbox").click()
    page.get_by_role("link", name="Answer…").press("Enter")
    expect(page.get_by_label("Approve")).to_be_focused()
    hidden = """[...document.querySelectorAll("html, .scrolls, .tabs")]
        .filter((each) => each.scrollWidth > each.clientWidth).length"""
    for width, lists in (1280, ["/dag_runs", "/task_instances"]), (375, ["/events"]):
        page.set_viewport_size({"width": width, "height": 700})
        for path in ("/required_actions", "/pool_usage", f"/dags/{name}/details", *lists):
            page.goto(path)
            assert page.evaluate(hidden) == 0, (width, path)


def test_no_page_is_wider_than_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (
        "/dags",
        "/dags/greet/graph",
        "/dags/greet/code",
        "/dag_runs",
        "/pool_usage",
        "/overview",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    page.get_by_label("Menu").click()
    press(page, "Workers")
    expect(page.get_by_role("row", name="turbofan serve")).to_contain_text("connected")
