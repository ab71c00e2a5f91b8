#!/usr/bin/env bash
# One round of one lane of `cargo xtask soak`: lanes.sh LANE ROUND KEEP. It fails unless the round comes out right.
set -euo pipefail
lane=$1 round=$2 keep=$3
export ASPACE_HOME=home-3 PATH=$PWD:$PATH
trap 'echo "line $LINENO: $BASH_COMMAND" >&2' ERR
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT

same() { diff <(echo "$1") <(echo "$2") | head -c 1000 >&2; }
has() { local text; text=$(cat); [[ $text == *"$1"* ]] || { echo "$1 is not in: ${text::1000}" >&2; false; }; }
url() { grep -o "\"$1\":\"http[^\"]*" peer-3.log | cut -d'"' -f4; }
http() { curl -sS --fail-with-body "$(url http)$1" -H "Authorization: Bearer $(< token)" "${@:2}"; }
peer() { aspace --home "$1" id | jq -r .peer; }

# For what needs a peer that may be down, or news that is on its way.
soon() { until "$@" 2> "$lane.last"; do ((SECONDS < 60)) || { cat "$lane.last" >&2; return 1; }; sleep 0.2; done; }

a2a() {
    curl -sS "$(url a2a)" -H "X-API-Key: $(< key)" -H 'A2A-Version: 1.0' -H 'Content-Type: application/json' \
        -d "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$1\",\"params\":$2}"
}

# Writes on any peer. Whatever that acknowledges must have its result on the steady one.
cycle() {
    local batch=$lane-$round
    aspace --home "home-$((round % 4))" write "$1" Task --batch "$batch" --lease "$keep" <<< "$2" 2> /dev/null ||
        aspace write "$1" Task --batch "$batch" --lease "$keep" <<< "$2"
    same "$(aspace results "$1" --batch "$batch" --timeout 60s)" "$2"
}

# Calls one tool, and keeps the connection open until it has answered.
mcp() {
    coproc aspace mcp
    printf '{"jsonrpc":"2.0",%s}\n' \
        '"id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"soak","version":"1"}}' \
        '"method":"notifications/initialized"' \
        "\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"$1\",\"arguments\":$2}" >&"${COPROC[1]}"
    grep -m1 '"id":2' <&"${COPROC[0]}"
    kill "$COPROC_PID"
}

case $lane in
    configure)
        steady=$(peer home-3) schemes=(quic ws dtls tls)
        cat > shared.toml <<END
log.voters = ["$(peer home-1)", "$(peer home-2)", "$steady"]

[security]
seal = true
agent-keys = true
grants = { key-rotate = ["$steady"], "space-write:granted" = ["$steady/clerk"] }

[spaces]
bulk.signing = "batched"
ordered.ordered = true
auction.auction = true
till.index = ["order"]
permitted = { admission = "credential", issuer = "$steady" }
END
        for n in 0 1 2 3; do
            mkdir -p home-$n
            echo "listen = ['${schemes[n]}://127.0.0.1:0', 'tls://127.0.0.1:0?priority=5']" | cat - shared.toml > home-$n/aspace.toml
        done
        sqlite3 home-3/shop.db 'CREATE TABLE stock (id, sold); INSERT INTO stock VALUES (1, 0)'
        cat >> home-3/aspace.toml <<END

[http]
listen = "127.0.0.1:0"

[a2a]
listen = "127.0.0.1:0"
allow-targets = ["127.0.0.1"]
keep = "$((${keep%s} < 60 ? 60 : ${keep%s}))s"
ledger-records = 1000
workspaces.default.assets = [{ caller = "soak", asset = "stock", operations = ["sell"] }]

[mcp]
ledger-records = 1000

[assets.stock]
watch = { key = "id", every = "1s" }
sqlite.file = "shop.db"
sqlite.query = "SELECT id, sold FROM stock"
sqlite.operations.sell = "UPDATE stock SET sold = sold + 1 RETURNING sold"
END
        ;;
    prepare)
        aspace token > token
        aspace a2a key add soak > key
        served() { aspace a2a skills | has main; }
        soon served
        aspace a2a peer add itself "$(url a2a)" --api-key key ;;

    # It asks nothing of the fleet, so its time follows the machine alone.
    control) for _ in 1 2 3 4 5; do aspace --version; done ;;
    bulk) cycle bulk "$(seq 500)" ;;
    single) cycle single "$(seq 20)" ;;
    ordered) cycle ordered "$(seq 5)" ;;
    auction) cycle auction "$(seq 2)" ;;
    large) cycle single "$(printf '"%0300000d"' "$round")" ;;
    # A task is delayed and cancelled. Its retry saves progress and dies, and the retry of that resumes in its trace.
    mishaps)
        trace=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01
        work() { aspace work mishaps Task --produces Done --where "round=$round" --backoff 100ms --keep "$keep" "$@"; }
        aspace limit mishaps --running 2 --per-minute 600
        id=$(TRACEPARENT=$trace aspace write mishaps Task "{\"round\":$round}" --batch "$round" --delay 1s --lease "$keep")
        aspace cancel <<< "$id" | aspace retry
        work --max-tasks 1 -- sh -c 'exit 65'
        aspace dead mishaps | jq -c "select(.entry.round == $round)" | aspace retry
        work --max-tasks 2 -- sh -c 'echo 7 > "$ASPACE_SAVE"; [ "$ASPACE_PROGRESS" ] && echo "\"$ASPACE_PROGRESS $TRACEPARENT\""'
        same "$(aspace results mishaps --batch "$round" --timeout 60s)" "\"7 $trace\"" ;;

    http)
        calls="/api/v1/spaces/single/calls?type=Task&lease=$keep"
        http "$calls" -H 'Content-Type: application/json' -d "\"http-$round\"" | has "\"http-$round\"" ;;
    mcp)
        entry="{\"space\":\"single\",\"type\":\"Task\",\"entry\":\"mcp-$round\",\"lease_seconds\":${keep%s}}"
        id=$(mcp write "$entry" | grep -oE '[0-9a-f-]{36}' | sed -n 1p)
        mcp fetch "{\"id\":\"$id\",\"wait_seconds\":50}" | has "\"result\":\"mcp-$round\"" ;;
    a2a)
        message="{\"messageId\":\"$round\",\"role\":\"ROLE_USER\",\"parts\":[{\"text\":\"a2a-$round\"}]}"
        a2a SendMessage "{\"message\":$message}" | has TASK_STATE_COMPLETED ;;
    delegate) aspace a2a call itself "delegate-$round" | has "\"text\":\"delegate-$round\"" ;;
    # An operation that is invoked twice under one id runs once.
    connect)
        sold() { a2a structures/query '{"asset":"stock"}' | jq -er '.result.rows[0].sold // error'; }
        after=$(($(sold) + 1))
        for _ in 1 2; do
            a2a structures/exec "{\"asset\":\"stock\",\"operation\":\"sell\",\"id\":\"$round\"}" | has "\"sold\":\"$after\""
        done
        same "$(sold)" "$after" ;;
    python)
        aspace write till Basket "{\"order\":$round,\"prices\":[1,2,$round]}" --lease "$keep"
        for type in Receipt Takings; do
            found=$(aspace read till $type --where "order=$round" --where items=3 --min 1 --wait 90s)
            same "$(jq .entry.total <<< "$found")" $((round + 3))
        done ;;

    decide)
        aspace propose hall "p$round" 'Go on?' --quorum 1 --lease "$keep"
        aspace vote hall "p$round" yes
        aspace decision hall "p$round" --final --wait 1m | has '"winner":"yes"'
        aspace aggregate "a$round" max "$round" | has "\"value\":$round" ;;
    look)
        aspace find 'who can echo?' --limit 1 | has '"kind":"agent"'
        aspace find 'what is in stock?' --kind asset --ask 100ms | has '"stock"'
        for route in /metrics /api/v1/overview /api/v1/series '/api/v1/spaces/bulk/browse?q=499'; do http "$route"; done
        grep -qm1 '"entryId"' < <(http '/api/v1/events?last=1' --no-buffer 2> /dev/null) ;;
    operate)
        aspace pause '*'
        aspace resume '*'
        aspace a2a ledger verify
        aspace backup - > /dev/null ;;
    # One space admits by a grant, and one by a credential, which is given and withdrawn.
    admit)
        note() { aspace write "$1" Note "$round" --lease "$keep" "${@:2}"; }
        refused() { { note "$@" 2>&1 || true; } | has 'does not let'; }
        note granted --agent clerk
        refused granted
        aspace permit permitted "$(peer home-2)/main" --expires "$keep"
        soon note permitted --home home-2
        aspace permit permitted "$(peer home-2)/main" --withdraw
        soon refused permitted --home home-2 ;;
    # The other lanes go on under the new content key.
    rekey)
        before=$(aspace status --json | jq .keyEpoch)
        aspace rotate
        (($(aspace status --json | jq .keyEpoch) > before))
        cycle single "$round" ;;
    # A worker with no home joins, does one task and leaves.
    visit)
        aspace write visits Task "$round" --batch "$round" --lease "$keep"
        aspace work visits Task --produces Done --keep "$keep" --lease 5s --join @ticket --max-tasks 1 -- cat
        same "$(aspace results visits --batch "$round" --timeout 60s)" "$round" ;;
    # A whole peer joins, catches up, and is revoked.
    newcomer)
        home=newcomer-$round
        soon aspace --home home-0 invite > $home.ticket
        mkdir $home && cp shared.toml $home/aspace.toml
        aspace --home $home up --join @$home.ticket > $home.log 2>&1 &
        aspace --home $home wait
        cycle single "$round"
        same "$(aspace --home $home results single --batch "$lane-$round" --timeout 60s)" "$round"
        soon aspace --home home-0 revoke "$(peer $home)"
        revoked() { aspace status --json | jq .revoked | has "$1"; }
        soon revoked "$(peer $home)"
        kill $! && wait $!
        rm -r $home $home.* ;;
    *) echo "there is no lane $lane" >&2; false ;;
esac > /dev/null
