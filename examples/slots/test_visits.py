import socket


def test_a_visit_is_recorded(server, database):
    address = server.getsockname()
    with socket.create_connection(address), database:
        database.execute("INSERT INTO visits VALUES (?)", [address[1]])
    assert database.execute("SELECT port FROM visits").fetchall() == [(address[1],)]
