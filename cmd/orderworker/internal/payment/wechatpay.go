package payment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

var weChatPayRefunds = map[string]refundStatus{
	"REFUND.SUCCESS": refundSucceeded, "REFUND.CLOSED": refundFailed, "REFUND.ABNORMAL": refundStuck,
}

// readWeChatPay reads a notification whose resource has been decrypted.
func readWeChatPay(s Settings, data []byte) (report, error) {
	var notification struct {
		EventType string          `json:"event_type"`
		Resource  json.RawMessage `json:"resource"`
	}
	if err := json.Unmarshal(data, &notification); err != nil {
		return report{}, err
	}
	kind := notification.EventType
	status, isRefund := weChatPayRefunds[kind]
	if !isRefund && !strings.HasPrefix(kind, "TRANSACTION.") {
		return report{}, nil
	}
	var resource struct {
		ID            string `json:"id"` // of the transaction or the refund, in the cross-border API
		TransactionID string `json:"transaction_id"`
		OutTradeNo    string `json:"out_trade_no"`
		Attach        string `json:"attach"`
		TradeState    string `json:"trade_state"`
		RefundID      string `json:"refund_id"`
		Amount        struct {
			// These are in the order's currency and include coupons, as its amount does;
			// payer_total and payer_refund are neither.
			Total    json.Number `json:"total"`
			Refund   json.Number `json:"refund"`
			Currency string      `json:"currency"`
		} `json:"amount"`
	}
	if err := json.Unmarshal(notification.Resource, &resource); err != nil {
		return report{}, fmt.Errorf("resource: %w", err)
	}

	r := report{paymentID: cmp.Or(resource.TransactionID, resource.ID), orderID: resource.OutTradeNo, currency: cmp.Or(resource.Amount.Currency, "CNY")}
	if s.WeChatPayAttach {
		r.orderID = resource.Attach // a refund has none
	}
	var err error
	r.amount, err = minorUnits("amount.total", resource.Amount.Total)
	switch state := resource.TradeState; {
	case isRefund:
		r.event, r.paymentID, r.proves = eventRefunded, resource.TransactionID, err == nil
		if resource.Amount.Currency == "" {
			r.pricing = priceInDoubt
		}
		if !r.proves {
			r.currency = resource.Amount.Currency
		}
		r.refunds = []refund{{id: cmp.Or(resource.RefundID, resource.ID), status: status}}
		r.refunds[0].amount, err = minorUnits("amount.refund", resource.Amount.Refund)
		return r, err
	case state == "PAYERROR", state == "CLOSED", state == "REVOKED":
		// A trade that was never paid may have no transaction.
		r.event, r.paymentID = eventFailed, cmp.Or(r.paymentID, resource.OutTradeNo)
	case kind == "TRANSACTION.SUCCESS" && (state == "SUCCESS" || state == "REFUND" || state == ""):
		r.event, r.pricing = eventSucceeded, priceIsFinal
		return r, err
	}
	return r, nil
}
