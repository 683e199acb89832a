from turbofan.errors import Conflict
from turbofan.protocol import channel


def test_a_refusal_keeps_the_field_at_fault_on_its_way_from_the_scheduler():
    sent = channel.encode_error(1, Conflict("It is taken.", field="run_id"))

    error = channel.decode(sent).error()

    assert (type(error), str(error), error.field) == (Conflict, "It is taken.", "run_id")
