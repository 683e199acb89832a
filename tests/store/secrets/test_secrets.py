import pytest

from turbofan.errors import Conflict
from turbofan.store.secrets import variables
from turbofan.store.secrets.variables import Variable


def test_a_bulk_write_that_fails_changes_nothing(product):
    database = product.database
    with database.write() as connection:
        variables.put(connection, database.cipher, [Variable("b", "1")])
    with pytest.raises(Conflict, match="'b'"), database.write() as connection:
        variables.put(connection, database.cipher, [Variable("a", "2"), Variable("b", "2")], "fail")
    with database.read() as connection:
        assert variables.every(connection, database.cipher) == [Variable("b", "1")]
