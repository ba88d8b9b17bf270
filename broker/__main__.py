"""`python -m broker`, which is how every broker is started."""

from broker.server.startup import main

main()
