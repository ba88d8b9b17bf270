"""`python -m broker`, which is how every broker is started."""

from broker import loading

with loading.quickly():
    from broker.server.startup import main

main()
