package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/onceflow/onceflow/consumer"
)

type notification struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	OrderID string `json:"order_id"`
	Ref     string `json:"ref"`
	Link    string `json:"link"`
}

type mail struct {
	OrderID string `json:"order_id"` // a real shop would look up the customer's address
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// subjects has the notifications that a customer hears of.
var subjects = map[string]string{
	"order.confirmed": "We have your order",
	"order.paid":      "Thank you for your payment",
	"order.shipped":   "Your order is on its way",
	"order.cancelled": "Your order was cancelled",
	"order.refunded":  "Your order was refunded",
}

type mailer struct{ url string }

func (api mailer) notify(ctx context.Context, m *consumer.Msg[notification]) error {
	n := m.Data
	subject, wanted := subjects[n.Type]
	if !wanted {
		return nil
	}
	text := "Your reference is " + n.Ref
	if n.Link != "" {
		text = "Follow your order at " + n.Link
	}
	// If the process dies after this call and before the commit, the handler runs
	// again, with the same key.
	return api.send(ctx, m.IdempotencyKey(), mail{OrderID: n.OrderID, Subject: subject, Text: text})
}

func (api mailer) send(ctx context.Context, key string, m mail) error {
	body, err := json.Marshal(m)
	if err != nil {
		return consumer.Permanent(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", key)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		return nil
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return consumer.Permanent(fmt.Errorf("the mail API refused the mail: %s", resp.Status))
	default:
		return fmt.Errorf("the mail API answered %s", resp.Status) // retried with backoff
	}
}
