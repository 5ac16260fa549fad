package main

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
	"github.com/onceflow/onceflow/internal/cli/command"
	"github.com/onceflow/onceflow/internal/cli/connect"
)

// secretVariable has no flag: every local user can read a command line.
const secretVariable = "ONCEFLOW_REF_SECRET"

// sharedFlags are taken by every command, so that one list of flags serves for all.
func sharedFlags() []cli.Flag {
	const connection, worker, logging = "Connection", "Worker", "Logging"
	return append(connect.Flags(),
		&cli.StringFlag{
			Name: "namespace", Sources: command.Env("namespace"), Category: connection,
			Usage:     "`NAME` to put before the streams, subjects and consumer, for a second shop on the same servers",
			Validator: func(name string) error { return order.Namespace(name).Check() },
		},
		&cli.IntFlag{
			Name: "replicas", Sources: command.Env("replicas"), Category: connection, Value: 1, Validator: between(1, 5),
			Usage: "`NUMBER` of replicas for streams that have to be created",
		},
		&cli.StringFlag{
			Name: "http", Sources: command.Env("http"), Category: worker, Value: defaultHTTP,
			Usage: "`ADDR` for /healthz, /readyz, /metrics, /webhooks/PROVIDER and /r/REF; port 0 picks a free one",
		},
		&cli.DurationFlag{
			Name: "lease", Sources: command.Env("lease"), Category: worker, Value: 15 * time.Second, Validator: atLeast(250 * time.Millisecond),
			Usage: "how long a dead worker's messages, keys and unsent notifications wait",
		},
		&cli.DurationFlag{
			Name: "pay-within", Sources: command.Env("pay-within"), Category: worker, Value: order.DefaultPayWithin, Validator: atLeast(time.Millisecond),
			Usage: "how long after its confirmation an unpaid order expires",
		},
		&cli.DurationFlag{
			Name: "pending-for", Sources: command.Env("pending-for"), Category: worker, Value: order.DefaultPendingFor, Validator: atLeast(time.Millisecond),
			Usage: "how much longer an unpaid order waits while a payment is under way",
		},
		&cli.DurationFlag{
			Name: "park-for", Sources: command.Env("park-for"), Category: worker, Value: order.DefaultParkFor, Validator: atLeast(time.Millisecond),
			Usage: "how long an early event waits for its turn",
		},
		&cli.StringFlag{
			Name: "ref-secret-file", Sources: command.Env("ref-secret-file"), Category: worker, TakesFile: true,
			Usage: "`FILE` with the secrets for references, one on each line and the newest last; or set $" + secretVariable +
				". Without either, one is made and kept in the store",
		},
		&cli.StringFlag{
			Name: "log-level", Sources: command.Env("log-level"), Category: logging,
			Usage: "`LEVEL`: debug, info, warn or error", DefaultText: "info for run, else warn",
		},
		&cli.StringFlag{
			Name: "log-format", Sources: command.Env("log-format"), Category: logging, Value: "text", Usage: "`FORMAT`: text or json",
		},
	)
}

func atLeast(least time.Duration) func(time.Duration) error {
	return func(d time.Duration) error {
		if d < least {
			return fmt.Errorf("it must be at least %v", least)
		}
		return nil
	}
}

func between(least, most int) func(int) error {
	return func(n int) error {
		if n < least || n > most {
			return fmt.Errorf("it must be from %d to %d", least, most)
		}
		return nil
	}
}

// newLogger logs to standard error, at level unless --log-level says otherwise.
func newLogger(cmd *cli.Command, level slog.Level) (*slog.Logger, error) {
	if name := cmd.String("log-level"); name != "" && level.UnmarshalText([]byte(name)) != nil {
		return nil, command.UsageError(cmd, "--log-level %q is none of debug, info, warn and error", name)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := cmd.String("log-format"); strings.ToLower(format) {
	case "text", "":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	default:
		return nil, command.UsageError(cmd, "--log-format %q is neither text nor json", format)
	}
}

func namespace(cmd *cli.Command) order.Namespace { return order.Namespace(cmd.String("namespace")) }

func orderConfig(cmd *cli.Command) (order.Config, error) {
	secrets, err := refSecrets(cmd.String("ref-secret-file"), os.Getenv(secretVariable))
	return order.Config{
		Namespace: namespace(cmd), PayWithin: cmd.Duration("pay-within"), PendingFor: cmd.Duration("pending-for"), ParkFor: cmd.Duration("park-for"),
		PublicURL: cmd.String("public-url"), Secrets: secrets,
	}, err
}

// refSecrets reads a list with commas or line breaks, in which "-" keeps the place
// of a retired secret.
func refSecrets(path, list string) (secrets [][]byte, err error) {
	const shortest = 16
	source := "$" + secretVariable
	switch {
	case path == "" && list == "":
		return nil, nil
	case path != "" && list != "":
		return nil, fmt.Errorf("give %s or --ref-secret-file, not both", source)
	case path != "":
		source = "--ref-secret-file " + path
		content, err := command.ReadSecret(path)
		if err != nil {
			return nil, fmt.Errorf("--ref-secret-file: %w", err)
		}
		list = string(content)
	}
	if list, err = command.SecretText(source, list); err != nil {
		return nil, err
	}
	for entry := range strings.FieldsFuncSeq(list, func(r rune) bool { return strings.ContainsRune(",\r\n", r) }) {
		switch entry = strings.TrimSpace(entry); {
		case entry == "":
		case entry == "-":
			secrets = append(secrets, nil)
		case len(entry) < shortest:
			return nil, fmt.Errorf("%s: secret %d has %d bytes, and needs at least %d; make one with `openssl rand -hex 32`",
				source, len(secrets)+1, len(entry), shortest)
		default:
			secrets = append(secrets, []byte(entry))
		}
	}
	if len(secrets) == 0 || secrets[len(secrets)-1] == nil {
		return nil, fmt.Errorf("%s must end with the secret that seals new references", source)
	}
	return secrets, nil
}
