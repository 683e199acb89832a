"""What a client sees of a server that is still starting."""

from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from tests.support.product import PASSWORD
from tests.support.waiting import free_port
from turbofan.store.access import users


def test_the_first_login_waits_until_the_admin_has_the_configured_password(product):
    with product.database.write() as connection:
        users.add_user(connection, "admin", users.Role.ADMIN, "the former password")
    port = free_port()

    def log_in():
        transport = httpx.HTTPTransport(retries=10)
        with httpx.Client(transport=transport, timeout=60, trust_env=False) as client:
            body = {"username": "admin", "password": PASSWORD}
            return client.post(f"http://127.0.0.1:{port}/auth/token", json=body)

    with ThreadPoolExecutor() as pool:
        # While the test is writing to the store, the server cannot change the password.
        with product.database.write():
            product.start("serve", "--port", port, "--dags", product.dags)
            login = pool.submit(log_in)
            wait([login], timeout=5)
        assert login.result().status_code == 201
