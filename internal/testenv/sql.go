package testenv

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	_ "modernc.org/sqlite"             // the "sqlite" driver
)

// The administrator of every SQLServer.
const (
	SQLUser     = "onceflow"
	SQLPassword = "test-password"
)

// Database is an empty database of one test.
type Database struct {
	Name   string // the database's name; on SQLite, the file's path
	URL    string // for the commands' --store flag
	Driver string // for sql.Open
	DSN    string // for sql.Open
}

// Open returns a new pool that is closed when t ends.
func (d *Database) Open(t testing.TB) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.Driver, d.DSN)
	must(t, err, "open database %s", d.Name)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// SQLite returns a database in a temporary file, in WAL mode with full syncs.
func SQLite(t testing.TB) *Database {
	path := filepath.Join(t.TempDir(), "onceflow.db")
	return &Database{
		Name: path, URL: "sqlite:" + path, Driver: "sqlite",
		DSN: path + "?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)",
	}
}

// SQLServer is a PostgreSQL, MariaDB or MySQL process. It syncs its commits,
// as it would in production.
type SQLServer struct {
	daemon
	port      int
	admin     string // a database that always exists
	database  func(name string) *Database
	databases atomic.Int64
}

// Addr returns the server's host and port.
func (s *SQLServer) Addr() string { return loopback(s.port) }

// NewDatabase creates an empty database, which lasts as long as the server.
func (s *SQLServer) NewDatabase(t testing.TB) *Database {
	t.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	must(t, s.exec(Patience, "CREATE DATABASE "+name), "create database %s", name)
	return s.database(name)
}

func (s *SQLServer) answers(*Process) bool { return s.exec(5*time.Second, "SELECT 1") == nil }

func (s *SQLServer) exec(timeout time.Duration, statement string) error {
	admin := s.database(s.admin)
	db, err := sql.Open(admin.Driver, admin.DSN)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return err
}
