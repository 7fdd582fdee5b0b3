import os
import signal

import pytest

WORKDIR = "--workdir=gs://bucket/my run/"


@pytest.fixture
def start(stage):
    """Starts tpu.sh in a zone that has someone else's pod."""
    (stage.folder / "deleted").mkdir()
    (stage.folder / "pods/cpl-jax").mkdir(parents=True)
    (stage.folder / "pods/cpl-jax/states").write_text("SUSPENDED:SERVICE\n")

    def start(*arguments, **settings):
        settings = {"ZONE": "a-zone", "POLL": 0.02} | settings
        return stage.start("tpu.sh", *(arguments or [WORKDIR]), **settings)

    yield start
    assert (stage.folder / "pods/cpl-jax").exists()


def pods(stage):
    return list(stage.folder.glob("pods/cpl-jax-*"))


def calls(stage, verb):
    return [line for line in stage.lines("calls") if line.startswith(verb)]


def set_state(stage, state):
    (stage.folder / "state").write_text(f"{state}\n")
    (stage.folder / "state").replace(pods(stage)[0] / "states")


def test_a_run_goes_from_creation_to_deletion(stage, start, awkward):
    start(WORKDIR, *awkward, SERVICE_ACCOUNT="trainer", REPEAT=1)
    assert stage.finish() == 0
    assert stage.names("started") == ["0-0", "0-1"]
    assert stage.arguments("0-0") == stage.arguments("0-1") == [WORKDIR, *awkward]
    assert stage.cache("0-1") == "gs://bucket/my run-compiled"
    assert stage.output.count("log of attempt 0\n") == 1
    [create] = calls(stage, "create")
    assert {"--spot", "--service-account=trainer", "--autocheckpoint-enabled"} <= set(
        create.split()
    )
    assert set(stage.lines("installed")) == {".[tpu]"}
    assert not pods(stage)


def test_extras_are_installed_on_every_worker(stage, start):
    start(EXTRAS="captions,authors")
    assert stage.finish() == 0
    assert stage.lines("installed") == [".[tpu,captions,authors]"] * 2


@pytest.mark.parametrize(
    ("settings", "expects_warning"), [({"AUTOCHECKPOINT": 0}, False), ({"NO_ALPHA": 1}, True)]
)
def test_run_finishes_without_autocheckpoint(stage, start, settings, expects_warning):
    start(**settings)
    assert stage.finish() == 0
    [create] = calls(stage, "create")
    assert "--autocheckpoint-enabled" not in create
    assert ("gcloud components install alpha" in stage.output) == expects_warning


@pytest.mark.parametrize(
    ("name", "value"), [("EXTRAS", "caption"), ("EXTRAS", "gcs captions"), ("AUTOCHECKPOINT", "no")]
)
def test_invalid_setting_is_rejected_before_any_gcloud_call(stage, start, name, value):
    start(**{name: value})
    assert stage.finish() == 2
    assert f"{name} is '{value}'; expected" in stage.output
    assert not stage.lines("calls")


def test_a_preempted_pod_is_replaced_without_using_a_restart(stage, start):
    start(PLAN="train,train 0,0", RESTARTS=0)
    stage.until_started("0-0", "0-1")
    set_state(stage, "SUSPENDED:SERVICE")
    assert stage.finish() == 0
    assert stage.attempts() == len(calls(stage, "create")) == 2
    assert not pods(stage)


@pytest.mark.parametrize(
    ("plan", "attempts", "status"),
    [
        ("train,137 0,0", 2, 0),
        ("134,train", 2, 134),
        ("143,143 143,143 0,0", 3, 0),
        ("75,1", 1, 1),
        ("2,hang", 1, 2),
    ],
)
def test_a_crash_restarts_on_the_same_pod_and_an_error_does_not(
    stage, start, plan, attempts, status
):
    start(PLAN=plan, RESTARTS=1, GRACE=0 if "hang" in plan else 30)
    assert stage.finish() == status
    assert stage.attempts() == attempts
    assert len(calls(stage, "create")) == 1
    assert not pods(stage)


@pytest.mark.parametrize(
    ("send", "number", "status"), [(os.kill, signal.SIGTERM, 143), (os.killpg, signal.SIGINT, 130)]
)
def test_a_signal_saves_before_it_deletes_even_if_nobody_reads_the_output(
    stage, start, send, number, status
):
    reader, writer = os.pipe()
    script = start(PLAN="train,train", stdout=writer)
    os.close(writer)
    stage.until_started("0-0", "0-1")
    os.close(reader)
    send(script.pid, number)
    assert stage.finish() == status
    assert stage.names("saved") == ["0-0", "0-1"]
    assert not pods(stage)


def test_a_request_that_is_still_queued_is_withdrawn(stage, start):
    script = start(STATES="WAITING_FOR_RESOURCES")
    stage.until(lambda: len(calls(stage, "list")) > 3)
    script.terminate()
    assert stage.finish() == 143
    assert not pods(stage)


def test_passing_failures_of_gcloud_do_not_disturb_the_run(stage, start):
    script = start(PLAN="train,train", RESTARTS=0)
    stage.until_started("0-0", "0-1")
    for verb in ("list", "ssh", "delete"):
        (stage.folder / f"fail-{verb}").touch()
    stage.until(lambda: len(list(stage.folder.glob("fail-*"))) == 1)
    script.terminate()
    assert stage.finish() == 143
    assert stage.attempts() == len(calls(stage, "create")) == 1
    assert not pods(stage)


def test_a_pod_that_stops_answering_is_replaced(stage, start):
    start(PLAN="train,train 0,0")
    stage.until_started("0-0", "0-1")
    (pods(stage)[0] / "silent").touch()
    assert stage.finish() == 0
    assert len(calls(stage, "create")) == 2
    assert not pods(stage)


def test_a_pod_that_a_person_deletes_is_not_replaced(stage, start):
    start(STATES="PROVISIONING,SUSPENDING:USER")
    assert stage.finish() == 1
    assert "deleted by someone else" in stage.output
    assert len(calls(stage, "create")) == 1


@pytest.mark.parametrize(
    ("settings", "created", "status"),
    [
        ({"FAIL": "list"}, 0, 1),
        ({"FAIL": "create"}, 1, 1),
        ({"FAIL": "scp"}, 1, 1),
        ({"STATES": "FAILED"}, 2, 255),
    ],
)
def test_a_pod_that_cannot_be_used_is_not_left_behind(stage, start, settings, created, status):
    start(RESTARTS=1, **settings)
    assert stage.finish() == status
    assert len(calls(stage, "create")) == created
    assert not pods(stage)


def test_a_failed_deletion_says_how_to_delete(stage, start):
    start(FAIL="delete", POLL=0)
    assert stage.finish() == 1
    assert f"queued-resources delete {pods(stage)[0].name} --zone=a-zone" in stage.output


@pytest.mark.parametrize("flag", ["--config=demo", "--workdir=runs/a", "--workdir=gs://bucket/"])
def test_a_run_outside_a_buckets_folder_is_refused_first(stage, start, flag):
    start(flag)
    assert stage.finish() == 2
    assert "gs://BUCKET/FOLDER" in stage.output
    assert not stage.lines("calls")


def test_a_dry_run_prints_the_commands(stage, start):
    start("--workdir", "gs://bucket/run", DRY_RUN=1, SPOT=0)
    assert stage.finish() == 0
    verbs = [line.partition(" tpus ")[2].split()[1] for line in stage.output.splitlines()]
    assert verbs == ["create", "list", "scp", "ssh", "ssh", "ssh", "ssh", "delete"]
    assert "--spot" not in stage.output
    assert not stage.lines("calls")
