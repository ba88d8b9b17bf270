"""Any program as a delegate: the task on standard input, the answer on standard output."""
