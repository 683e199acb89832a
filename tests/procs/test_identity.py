from turbofan.procs import identity
from turbofan.procs.identity import ProcessId


def test_a_process_of_another_machine_with_the_same_host_name_is_not_taken_for_dead(monkeypatch):
    process = ProcessId.of()
    assert process.is_local and not process.is_known_dead()
    monkeypatch.setattr(identity, "_boot", lambda: "another")
    assert not process.is_local and not process.is_known_dead()


def test_on_the_only_machine_a_process_from_before_a_reboot_is_dead(monkeypatch):
    process = ProcessId.of(only_machine=True)
    assert not process.is_known_dead()
    monkeypatch.setattr(identity, "_boot", lambda: "another")
    assert process.is_known_dead()
