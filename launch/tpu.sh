#!/usr/bin/env bash
# Trains on a Cloud TPU pod: creates it, replaces it after each preemption, and deletes it.
#
#   ZONE=us-west4-a launch/tpu.sh --config=robonet:pod \
#     --config.data.path=gs://BUCKET/robonet --workdir=gs://BUCKET/runs/robonet
#
# Every argument goes to `python -m cpl_jax.main` on each worker, in a copy of this checkout.
# Ctrl-C or SIGTERM saves the run and deletes the pod. The project is gcloud's current one.
#
#   ZONE             where to create the pod (required)
#   ACCELERATOR      its type (v5litepod-16)
#   RUNTIME          its software version, which must suit the type (v2-alpha-tpuv5-lite)
#   SPOT             0 asks for a pod on demand (1)
#   AUTOCHECKPOINT   0 disables the SIGTERM before maintenance, which needs `gcloud alpha` (1)
#   EXTRAS           pip extras to install in addition to tpu, comma-separated, such as captions
#   SERVICE_ACCOUNT  what the workers act as (the project's Compute Engine default)
#   NAME             how the pod's name begins (cpl-jax)
#   RESTARTS         how many crashes to resume from; preemptions do not count (5)
#   GRACE            seconds that the run gets to save, before SIGKILL (120)
#   POLL             seconds between looks at the pod (30)
#   DRY_RUN          1 prints the commands and runs nothing
set -u

checkout=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=launch/bucket.sh
. "$checkout/launch/bucket.sh"
require_bucket "$@"

: "${ZONE:?set it to a zone that has TPUs, such as us-west4-a}"
: "${ACCELERATOR:=v5litepod-16}" "${RUNTIME:=v2-alpha-tpuv5-lite}" "${SPOT:=1}" "${NAME:=cpl-jax}"
: "${RESTARTS:=5}" "${GRACE:=120}" "${POLL:=30}" "${AUTOCHECKPOINT:=1}"
if [[ ! "$RESTARTS $GRACE $POLL" =~ ^((0|[1-9][0-9]*) ){2}[0-9]*\.?[0-9]+$ ]]; then
  echo "RESTARTS and GRACE must be whole numbers, and POLL a number" >&2
  exit 2
fi
if [[ $AUTOCHECKPOINT != [01] ]]; then
  echo "AUTOCHECKPOINT is '$AUTOCHECKPOINT'; expected 0 or 1" >&2
  exit 2
fi

# uv only warns about an unknown extra, so the run would fail after the pod has been paid for.
extras=tpu${EXTRAS:+,$EXTRAS}
known_extras=$(sed -n '/^\[project.optional-dependencies]/,/^\[/s/^\([a-z0-9_-]*\) = .*/\1/p' \
  "$checkout/pyproject.toml")
if [[ ! $extras =~ ^(${known_extras//$'\n'/|})(,(${known_extras//$'\n'/|}))*$ ]]; then
  echo "EXTRAS is '${EXTRAS:-}'; expected a comma-separated list of: ${known_extras//$'\n'/ }" >&2
  exit 2
fi

training=$(printf '%q ' "$JAX_COMPILATION_CACHE_DIR" "$@")
pod=     # The name of the pod that this script has asked for and not yet deleted.
running= # Set while its workers may be training.
attempt=0
lost=255 # An attempt's status when the pod is gone or does not answer.

say() { echo "tpu.sh: $*" >&2; }

# Runs `gcloud compute tpus`, or `gcloud alpha compute tpus` if the first argument is `alpha`.
tpus() {
  local command=(gcloud)
  if [[ $1 == alpha ]]; then command+=(alpha) && shift; fi
  command+=(compute tpus "$@" "--zone=$ZONE" --quiet)
  if [[ ${DRY_RUN:-} == 1 ]]; then
    printf '%q ' "${command[@]}"
    echo
  else
    "${command[@]}" </dev/null
  fi
}

on_workers() {
  tpus tpu-vm ssh "$pod" --worker=all --ssh-flag=-oConnectTimeout=15 \
    --ssh-flag=-oServerAliveInterval=15 "--command=$1"
}

worker() { on_workers "bash cpl-jax/launch/tpu_worker.sh $*"; }

# Prints the pod's state and who caused it, or nothing if there is no such pod.
state() {
  tpus queued-resources list "--filter=name~$pod\$" --verbosity=error \
    '--format=value(state.state,state.stateInitiator)'
}

create() {
  # No other pod has this name, so deleting it is safe even if this request is cut short.
  pod=$NAME-$(od -An -N6 -tx1 /dev/urandom | tr -d ' \n')
  local flags=("--node-id=$pod" "--accelerator-type=$ACCELERATOR" "--runtime-version=$RUNTIME")
  [[ $SPOT == 0 ]] || flags+=(--spot)
  [[ -z ${SERVICE_ACCOUNT:-} ]] || flags+=("--service-account=$SERVICE_ACCOUNT")
  if [[ $AUTOCHECKPOINT == 1 ]]; then # Only the alpha release track has this flag.
    tpus alpha queued-resources create "$pod" "${flags[@]}" --autocheckpoint-enabled
  else
    tpus queued-resources create "$pod" "${flags[@]}"
  fi
}

install() {
  tpus tpu-vm scp "$archive" "$pod:cpl-jax.tar.gz" --worker=all &&
    on_workers 'mkdir -p cpl-jax && tar -xzf cpl-jax.tar.gz -C cpl-jax' &&
    worker install "$extras"
}

# Waits until the pod is active. Fails if it never will be, and exits if a person has deleted it.
await_pod() {
  local now before=''
  while :; do
    now=$(state) || now='out of reach'
    case $now in
      ACTIVE*) return 0 ;;
      '' | DELETING* | SUSPEND*USER) say "$pod was deleted by someone else"; exit 1 ;;
      SUSPEND*) return 1 ;;
      FAILED*)
        say "$pod failed: $(tpus queued-resources describe "$pod" \
          '--format=value(state.failedData.error.message)')"
        return 1
        ;;
    esac
    [[ $now == "$before" ]] || say "$pod is $now"
    before=$now
    sleep "$POLL"
  done
}

# Runs a command on an active pod, with up to five tries.
persist() {
  for _ in 1 2 3 4 5; do
    await_pod || return 1
    "$@" && return 0
    sleep "$POLL"
  done
  return 1
}

# Prints what the workers have logged since the last look, and sets `statuses`: one for each.
look() {
  local answer reached
  answer=$(worker "$@" 2>&1)
  reached=$?
  statuses=" $(sed -n 's/.*cpl-jax-status=//p' <<<"$answer" | tr '\n' ' ')"
  sed -n 's/^cpl-jax-log=//p' <<<"$answer"
  ((reached == 0)) || say "not every worker answered: ${answer##*$'\n'}"
  return "$reached"
}

# Trains until every worker has exited. Returns a user's error if any had one, else a failure.
train() {
  local first='' status
  attempt=$((attempt + 1)) running=1
  persist worker start "$attempt" "$training" || return "$lost"
  while [[ -z $first ]]; do
    sleep "$POLL"
    persist look report "$attempt" || return "$lost"
    [[ $statuses == *running* ]] || first=0
    for status in $statuses; do
      case $status in 0 | running) ;; *) first=$status ;; esac
    done
  done
  if [[ $statuses == *running* ]]; then persist look stop "$attempt" "$GRACE" || return "$lost"; fi
  running=
  case $statuses in
    *' 1 '*) return 1 ;;
    *' 2 '*) return 2 ;;
    *) return "$first" ;;
  esac
}

# The service refuses to delete a pod while it is setting it up or taking it away, hence the tries.
delete() {
  local tries now error
  say "deleting $pod"
  for ((tries = 0; tries < 40; tries++)); do
    if error=$(tpus queued-resources delete "$pod" --force 2>&1) ||
      { now=$(state 2>/dev/null) && [[ -z $now ]]; }; then
      pod='' running=''
      return 0
    fi
    ((tries > 0)) || say "$error"
    sleep "$POLL"
  done
  say "$pod MAY STILL COST MONEY. Delete it with:" \
    "gcloud compute tpus queued-resources delete $pod --zone=$ZONE --force"
  pod=''
  return 1
}

clean_up() {
  local status=$?
  trap '' INT TERM HUP
  if [[ -n $pod && -n $running ]]; then
    say "saving the run"
    look stop "$attempt" "$GRACE"
  fi
  [[ -z $pod ]] || delete || status=1
  rm -f "$archive"
  exit "$status"
}

if [[ ${DRY_RUN:-} == 1 ]]; then
  archive=CHECKOUT.tar.gz
  create && state && install && worker start 1 "$training" && worker report 1
  tpus queued-resources delete "$pod" --force
  exit
fi

command -v gcloud >/dev/null || { say "gcloud is missing; install Google Cloud's CLI"; exit 2; }
archive=$(mktemp) || exit 1
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP
trap '' PIPE # Ctrl-C also ends a `| tee`, and the pod must still be deleted.

# Packed once, so that every pod of this launch runs the same code.
COPYFILE_DISABLE=1 tar -czf "$archive" -C "$checkout" --exclude=__pycache__ \
  cpl_jax configs launch pyproject.toml README.md LICENSE || exit 1
tpus queued-resources list >/dev/null || exit 1 # Without a login, creates nothing.
if [[ $AUTOCHECKPOINT == 1 ]] && ! tpus alpha queued-resources list >/dev/null; then
  say "Autocheckpoint is disabled because 'gcloud alpha' failed;" \
    "run 'gcloud components install alpha', or set AUTOCHECKPOINT=0"
  AUTOCHECKPOINT=0
fi

crashes=0
while :; do
  status=0
  if [[ -z $pod ]]; then
    create || exit 1
    if ! persist install; then
      status=$lost
      # The pod is sound, so another would not help.
      if [[ $(state) == ACTIVE* ]]; then say "could not install on $pod"; exit 1; fi
    fi
  fi
  ((status == lost)) || { train; status=$?; }
  case $status in 0 | 1 | 2 | 130) exit "$status" ;; esac

  if [[ $(state) == SUSPEND* ]]; then
    say "$pod was preempted"
    delete || exit 1
  elif ((status == 143)); then
    say "the run was stopped, as before a preemption or maintenance; resuming it"
  else
    ((crashes++ < RESTARTS)) || { say "giving up, with status $status"; exit "$status"; }
    say "the attempt failed with status $status; restart $crashes of $RESTARTS"
    ((status != lost)) || delete || exit 1
  fi
done
