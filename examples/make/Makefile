TEST ?= pytest

.PHONY: check unit integration

# Holds the lock from the first suite to the last. The + passes make's jobserver to the inner make.
check:
	+runlock -- $(MAKE) unit integration

# Each target also takes the lock, so it is safe to run by itself.
unit integration:
	runlock -- $(TEST) tests/$@
