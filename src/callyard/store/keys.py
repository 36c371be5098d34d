"""The layout of the ledger. Scripts name these as `$CALL` and so on. A name that ends in `:` is a prefix.

Times are microseconds on Redis's clock. Structured values are MessagePack, and users' JSON is text in them.
"""

FORMAT = 1

# key                               type    holds                                      ends
VERSION = "callyard:format"  #      string  FORMAT                                     never
TOTALS = "callyard:totals"  #       hash    the fleet's counts; the catalog's version  never
CATALOG = "callyard:catalog"  #     hash    tool: its spec as JSON                     `tools --forget`
GATED = "callyard:gated"  #         set     tools that need approval                   with the spec
STATS = "callyard:stats:"  #        hash    a tool's counts, sums and histograms       with the spec
TALLIES = "callyard:tallies"  #     list    scripts' counts, not yet in STATS          at 100, or when read
COUNTED = "callyard:counted"  #     set     tools that have STATS                      with the spec
STANDING = "callyard:standing"  #   set     "tool\ncaller" that needs no approval      when revoked

CALL = "callyard:call:"  #          string  the `Record`                               expiry, once final
ARGUMENTS = "callyard:arguments:"  # string JSON too long for the record               success, or with CALL
RESULT = "callyard:result:"  #      string  JSON too large for the record              with CALL
STAGED = "callyard:staged:"  #      string  long JSON, for the script that follows it  that script, or expiry

LANE = "callyard:lane:"  #          list    ready ids of "tool\npriority:caller"       when empty
READY = "callyard:ready:"  #        zset    a tool's lanes, by priority and turn       when empty
PENDING = "callyard:pending"  #     set     tools that may have a lane                 upkeep
TIMERS = "callyard:timers"  #       zset    delayed, retrying and parked ids, by time  when due
APPROVALS = "callyard:approvals"  # zset    parked ids, by age                         when answered
FOLLOWUPS = "callyard:followups"  # set     ids to pipe into, or to answer to Celery   when done
SLOTS = "callyard:slots"  #         hash    calls held under each max_concurrency      at zero
RATE = "callyard:rate:"  #          string  next start under a rate_limit              expiry
ALLOWANCE = "callyard:allowance"  # string  bytes to accept before checking memory     expiry

LEASES = "callyard:leases"  #       zset    workers, by the end of their lease         rescue or leave
WORKER = "callyard:worker:"  #      hash    tools, sequence, beat, steady              with the lease
HELD = "callyard:held:"  #          set     the ids that a worker holds                with the lease
SEATS = "callyard:seats:"  #        hash    held id: its place in SLOTS, if it has one with the lease
STOPS = "callyard:stops:"  #        set     held ids that were cancelled               with the lease
IDLE = "callyard:idle:"  #          set     workers with room that wait for a tool     with the lease
OFFERS = "callyard:offers:"  #      hash    idle worker: calls that it takes unasked   with the lease

FAILED = "callyard:failed"  #       zset    failed ids, by time                        with CALL
DELIVERED = "callyard:delivered"  # list    results that were read, oldest first       age or byte budget
AUDIT = "callyard:audit"  #         stream  the events of one script an entry          age or byte budget
HOOKS = "callyard:hooks"  #         stream  the same, while webhooks are set           delivery or budget
HOOKED = "callyard:hooked"  #       zset    its groups, by when a worker had each      webhook_linger

INBOX = "callyard:inbox:"  #        channel records, to the clients that wait for them
BELL = "callyard:bell:"  #          channel to one worker: "r" + ready tool, "s" + id to stop, or an array of calls
