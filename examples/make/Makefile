# Every target takes the lock, so each is safe by itself. `make -j4 check` holds it for the whole
# check: the calls inside do not wait for it, but take turns with each other.
TEST ?= pytest

.PHONY: check unit integration

# The + hands the jobserver on to the inner make.
check:
	+runlock -- $(MAKE) unit integration

unit integration:
	runlock -- $(TEST) tests/$@
