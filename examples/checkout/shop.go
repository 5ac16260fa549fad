package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"log"
	"net/http"
	"strconv"
	"time"

	"github.com/onceflow/onceflow/idem"
	"github.com/onceflow/onceflow/idem/sqlstore"
)

var (
	//go:embed page.html
	pageHTML string
	pageView = template.Must(template.New("page").Parse(pageHTML))

	errQuantity = errors.New("the quantity is out of range")
)

// scope would hold the customer's id too, in a shop that has accounts.
const scope = "checkout"

type shop struct {
	db    *sql.DB
	store *idem.Store
}

func newShop(ctx context.Context, db *sql.DB) (http.Handler, error) {
	store, err := sqlstore.New(ctx, db, sqlstore.Config{})
	if err != nil {
		return nil, err
	}
	_, err = db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, quantity INTEGER NOT NULL)`)
	if err != nil {
		return nil, err
	}
	s := &shop{db: db, store: store}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.start)
	mux.HandleFunc("GET /checkout/{token}", s.form)
	mux.HandleFunc("POST /checkout/{token}", s.buy)
	mux.HandleFunc("GET /orders/{number}", s.receipt)
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, 4<<10)), nil
}

// start begins a checkout. The token goes in the form's address, so that Back
// returns to the same token even when the browser loads the page again.
func (s *shop) start(w http.ResponseWriter, r *http.Request) {
	token, err := idem.Issue(r.Context(), s.store, scope, time.Hour)
	if err != nil {
		fail(w, err)
		return
	}
	http.Redirect(w, r, "/checkout/"+token, http.StatusSeeOther)
}

func (s *shop) form(w http.ResponseWriter, _ *http.Request) {
	show(w, http.StatusOK, page{Title: "Checkout", Form: true, Quantity: "1"})
}

// buy places the order, or finds the one that this token has placed.
func (s *shop) buy(w http.ResponseWriter, r *http.Request) {
	quantity := r.PostFormValue("quantity")
	request := idem.Request{Scope: scope, ID: r.PathValue("token"), Fingerprint: []byte(quantity)}
	number, err := idem.Redeem(r.Context(), s.store, request, func(ctx context.Context) (int64, error) {
		return placeOrder(ctx, quantity)
	})
	switch {
	case err == nil:
		http.Redirect(w, r, fmt.Sprint("/orders/", number), http.StatusSeeOther)
	case errors.Is(err, errQuantity): // the token is still good
		show(w, http.StatusUnprocessableEntity, page{Title: "Checkout", Text: "Choose from 1 to 10 bags.", Form: true, Quantity: quantity})
	case errors.Is(err, idem.ErrMismatch):
		show(w, http.StatusConflict, page{Title: "Already ordered", Text: "This form was sent before, with another quantity. No second order was placed."})
	case errors.Is(err, idem.ErrNoToken):
		show(w, http.StatusGone, page{Title: "This form has expired", Text: "No new order was placed."})
	default:
		fail(w, err)
	}
}

// placeOrder writes in the token's transaction: both are stored, or neither.
func placeOrder(ctx context.Context, quantity string) (number int64, err error) {
	n, err := strconv.Atoi(quantity)
	if err != nil || n < 1 || n > 10 {
		return 0, errQuantity
	}
	tx, err := sqlstore.Tx(ctx)
	if err != nil {
		return 0, err
	}
	err = tx.QueryRowContext(ctx, `INSERT INTO orders (quantity) VALUES (?) RETURNING number`, n).Scan(&number)
	return number, err
}

func (s *shop) receipt(w http.ResponseWriter, r *http.Request) {
	var number, quantity, orders int64
	err := s.db.QueryRowContext(r.Context(),
		`SELECT number, quantity, (SELECT count(*) FROM orders) FROM orders WHERE number = ?`,
		r.PathValue("number")).Scan(&number, &quantity, &orders)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		show(w, http.StatusNotFound, page{Title: "No such order"})
	case err != nil:
		fail(w, err)
	default:
		show(w, http.StatusOK, page{
			Title: fmt.Sprintf("Order %d is placed", number),
			Text:  fmt.Sprintf("Bags of coffee: %d. Orders in the shop: %d. Go back and send the form again: nothing changes.", quantity, orders),
		})
	}
}

type page struct {
	Title, Text, Quantity string
	Form                  bool
}

func show(w http.ResponseWriter, status int, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	if err := pageView.Execute(w, p); err != nil {
		log.Print(err)
	}
}

func fail(w http.ResponseWriter, err error) {
	log.Print(err)
	show(w, http.StatusServiceUnavailable, page{Title: "Something went wrong", Text: "Reload this page. You will not get two orders."})
}
