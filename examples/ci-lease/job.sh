#!/bin/sh
# A CI job whose steps are separate shells keeps the staging database from the first step to the last.
set -eu

# Set this for the whole job, to anything that no other job uses. Do not export RUNLOCK_NAME as well: every call
# below would then take that lock in place of its project's.
export RUNLOCK_HOLDER="job-${JOB_ID:-$$}"

# Each step is a shell of its own. A runner may cancel a step by signalling only that shell, so runlock replaces it.
step() { sh -ec "exec $1"; }

# The last step, which always runs. If the runner dies instead, the TTL ends the lease.
trap 'step "runlock release"' EXIT
# Some shells run no EXIT trap when a signal ends them, and that is how a job is cancelled.
trap 'exit 143' TERM HUP INT

step 'runlock acquire --name staging --wait 20m --ttl 15m'
step 'runlock --name staging -- echo migrating'
step 'runlock renew --ttl 15m'
step "runlock --name staging -- ${TEST:-pytest}"
