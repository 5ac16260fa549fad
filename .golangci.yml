version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
  settings:
    depguard:
      # Imports run one way: commands; admin and fsm; consumer and producer; core; store; format.
      # Tests are free of these rules.
      rules:
        order-application:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/cmd/orderworker/**
          allow:
            - github.com/onceflow/onceflow/internal/cli
          deny:
            - pkg: github.com/onceflow/onceflow/internal
              desc: the order application uses only public packages and internal/cli
        commands:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/cmd/**
          deny:
            - {pkg: github.com/onceflow/onceflow/internal/testing, desc: it is for tests only}
        # The command and the web page reach a consumer through package admin, as anyone else must.
        operator-tools:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{cmd/onceflow,internal/cli/ui}/**
          allow:
            - github.com/onceflow/onceflow/admin
            - github.com/onceflow/onceflow/idem$
            - github.com/onceflow/onceflow/idem/sqlstore$
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/ukey
            - github.com/onceflow/onceflow/internal/cli/command
            - github.com/onceflow/onceflow/internal/cli/connect
            - github.com/onceflow/onceflow/internal/cli/input
            - github.com/onceflow/onceflow/internal/cli/terminal
            - github.com/onceflow/onceflow/internal/cli/ui
            - github.com/onceflow/onceflow/internal/text
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: whatever the command or the page does to a consumer belongs in package admin
        cli:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/cli/**
          deny:
            - {pkg: github.com/onceflow/onceflow/cmd, desc: it lies above internal/cli}
            - {pkg: github.com/onceflow/onceflow/internal/testing, desc: it lies above internal/cli}
        above-consumer:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{admin,fsm,telemetry}/**
          allow:
            - github.com/onceflow/onceflow/admin
            - github.com/onceflow/onceflow/consumer
            - github.com/onceflow/onceflow/idem
            - github.com/onceflow/onceflow/producer
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/core
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/ids
            - github.com/onceflow/onceflow/internal/store
            - github.com/onceflow/onceflow/internal/text
            - github.com/onceflow/onceflow/internal/untrusted
            - github.com/onceflow/onceflow/ukey
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: only consumer, producer and what lies below them may be imported here
        consumer:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{consumer,producer,webhook}/**
          allow:
            - github.com/onceflow/onceflow/consumer$
            - github.com/onceflow/onceflow/idem
            - github.com/onceflow/onceflow/producer
            - github.com/onceflow/onceflow/internal/inflight
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/core
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/ids
            - github.com/onceflow/onceflow/internal/store
            - github.com/onceflow/onceflow/internal/text
            - github.com/onceflow/onceflow/internal/untrusted
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: only idem, core and what lies below them may be imported here
        idem:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/idem/**
          allow:
            - github.com/onceflow/onceflow/idem
            - github.com/onceflow/onceflow/internal/inflight
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/core
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/ids
            - github.com/onceflow/onceflow/internal/store
            - github.com/onceflow/onceflow/internal/text
            - github.com/onceflow/onceflow/internal/untrusted
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: only core and what lies below it may be imported here
        core:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/core/**
          allow:
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/core
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/ids
            - github.com/onceflow/onceflow/internal/store
            - github.com/onceflow/onceflow/internal/text
            - github.com/onceflow/onceflow/internal/untrusted
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: core imports only store, format and the IDs
        store:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/store/**
          allow:
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/store
            - github.com/onceflow/onceflow/internal/text
            - github.com/onceflow/onceflow/internal/untrusted
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: store imports only format
        ids:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{idgen,ukey,internal/ids}/**
          allow:
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/ids
            - github.com/onceflow/onceflow/internal/store$
            - github.com/onceflow/onceflow/internal/text
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: the IDs lie below core
        leaves:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/{inflight,text,untrusted}/**
          deny:
            - pkg: github.com/onceflow/onceflow
              desc: every layer imports this package, so it imports none of them
        # Format does no I/O. Add to this list only what does none either.
        format:
          list-mode: strict
          files:
            - "!$test"
            - ${base-path}/internal/format/**
          allow:
            - bytes
            - cmp
            - crypto/sha256
            - encoding
            - errors
            - fmt
            - hash
            - iter
            - maps
            - math$
            - math/bits
            - slices
            - strconv
            - strings
            - time
            - unicode
            - github.com/nats-io/nats.go$ # for its Header and Msg
            - github.com/onceflow/onceflow/idgen
            - github.com/onceflow/onceflow/internal/format
            - github.com/onceflow/onceflow/internal/text
        scheduler:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/core/scheduler/**
          deny:
            - {pkg: context, desc: the scheduler only decides}
            - {pkg: net, desc: the scheduler only decides}
            - {pkg: os, desc: the scheduler only decides}
            - {pkg: sync, desc: the scheduler only decides}
            - {pkg: syscall, desc: the scheduler only decides}
            - {pkg: github.com/onceflow/onceflow/internal/core/host, desc: the scheduler only decides}
    # The simulation runs these packages under a clock and an order of events of its own. Which
    # packages they are is under exclusions below, and scripts/layout.sh looks for go statements.
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTimer|NewTicker)$
          msg: get the time, and wait, through host.Host
        - pattern: ^context\.With(Timeout|Deadline)(Cause)?$
          msg: use host.Host's Timeout
        - pattern: ^(sync\.WaitGroup|errgroup\.Group)\.(Go|TryGo|Wait)$|^context\.AfterFunc$
          msg: start goroutines through host.Host, and wait for them with host.Group
        - pattern: ^host\.Real$
          msg: use the host.Host that the package is given
    errcheck:
      exclude-functions:
        - (*database/sql.Tx).Rollback
    gocritic:
      disabled-checks:
        - exitAfterDefer
        - ifElseChain
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: indent-error-flow
        - name: receiver-naming
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [forbidigo]
        path-except: ^internal/core/(scheduler|engine|relay|durable|ownership|registry|producing)/
      - linters: [forbidigo]
        path: _test\.go$

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
