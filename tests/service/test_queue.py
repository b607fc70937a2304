"""Short fits get past long ones."""

from tests.service.running import until
from tests.service.samples import endless, final, request, rows, started, status, submit


def test_long_fits_do_not_keep_a_short_one_queued(start_server):
    server = start_server(fit_workers=2)
    client, short = server.client, request(data=rows(count=5), features=["x"])
    long = [started(client, endless()) for _ in range(2)]
    assert len(server.workers()) == 2
    third = started(client, endless())

    assert final(client, submit(client, short))["status"] == "ready"
    assert f'"fit put back","model":"{third}"' in server.log()
    assert [status(client, model) for model in long] == ["running", "running"]
    assert [server.log().count(f'"fit started","model":"{model}"') for model in long] == [1, 1]

    until(lambda: status(client, third) == "running")  # Its second trial.
    client.post(f"/models/{third}/cancel")
    server.train(**short)
    assert len(server.workers()) == 3
