import pytest
from puppet import Puppet, strict_client
from support import LLADA, MASK, free_port

import unmask


@pytest.fixture(scope="session")
def puppet():
    """A scripted model, with its `pipe`, the `url` of its server, and a `client`."""
    model = Puppet()
    model.pipe = unmask.load(model, None, tokenizer=LLADA, mask_id=MASK)
    app = model.pipe.serve(free_port(), block=False)
    model.url = f"{app.local_url}v1"
    model.client = strict_client(model.url)
    yield model
    app.close()
