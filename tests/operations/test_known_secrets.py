from turbofan.operations.backend import Backend
from turbofan.operations.known_secrets import KnownSecrets
from turbofan.operations.masking import masker_of
from turbofan.store.secrets import carried, connections, variables
from turbofan.store.secrets.connections import Conn
from turbofan.store.secrets.variables import Variable
from turbofan.store.tables import secrets


def test_the_masker_follows_each_change_in_the_store(database):
    known, text = KnownSecrets(database), "first-1 second-2 host-3 left-4 postgres"
    assert known.masker().text(text) == text
    with database.write() as connection:
        variables.put(connection, database.cipher, [Variable("token", "first-1")])
        connection.execute(secrets.variables.insert().values(key="damaged_token", value="?"))
    assert known.masker().text(text) == "*** second-2 host-3 left-4 postgres"
    conn = Conn("c", "http", host="https://me:host-3@h", password="postgres")
    with database.write() as connection:
        variables.put(connection, database.cipher, [Variable("token", "second-2")])
        connections.put(connection, database.cipher, [conn])
        carried.add(connection, database.cipher, None, ["left-4", "postgres"])
    assert known.masker().text(text) == "first-1 *** *** *** postgres"


def test_an_ordinary_word_in_an_assets_data_is_masked_there_and_not_in_every_run(database):
    with database.write() as connection:
        carried.add(connection, database.cipher, None, ["postgres"])
    assert masker_of(Backend(database)).text("on postgres") == "on ***"
    assert masker_of(Backend(database), [1]).text("on postgres") == "on postgres"
