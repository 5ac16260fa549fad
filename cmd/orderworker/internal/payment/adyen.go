package payment

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/onceflow/onceflow/cmd/orderworker/internal/order"
)

var adyenUnits = units{"CLP": 2, "ISK": 2, "CVE": 0, "IDR": 0}

// Adyen signs no time, so a report is as late as the stage of the payment that it is about.
const (
	adyenOffered = iota + 1
	adyenRefused
	adyenAuthorised
	adyenModified
)

// readAdyen reads an item, of which the stream has only the signed fields.
func readAdyen(s Settings, data []byte) (report, error) {
	var item struct {
		PSPReference, OriginalReference, MerchantAccountCode, MerchantReference, EventCode, Success string

		Amount struct {
			Value    json.Number
			Currency string
		}
	}
	if err := json.Unmarshal(data, &item); err != nil {
		return report{}, err
	}
	if len(s.AdyenAccounts) > 0 && !slices.Contains(s.AdyenAccounts, item.MerchantAccountCode) {
		return report{ignored: NotOurs}, nil
	}
	amount, err := minorUnits("amount.value", item.Amount.Value)
	err = cmp.Or(err, adyenUnits.toISO(item.Amount.Currency, &amount))

	id, ok := item.PSPReference, item.Success == "true"
	r := report{paymentID: cmp.Or(item.OriginalReference, id), currency: item.Amount.Currency, amount: amount, sent: adyenModified}
	if item.EventCode == "AUTHORISATION" && r.paymentID != id { // of an offer, which has had a reference of its own
		r.paymentID, r.replaces = id, item.OriginalReference
	}
	refunded := func(status refundStatus) {
		r.event, r.refunds = eventRefunded, []refund{{id: id, amount: amount, status: status}}
	}
	disputed := func(id, status string) {
		r.event, r.dispute = eventDisputed, dispute{id: id, Status: status, Amount: amount}
	}

	switch code := item.EventCode; {
	// Only these are sure to have the payment's merchantReference.
	case code == "PENDING":
		r.event, r.orderID, r.sent = eventUnderWay, item.MerchantReference, adyenOffered
	case code == "OFFER_CLOSED", code == "AUTHORISATION" && !ok:
		r.event, r.orderID, r.sent = eventFailed, item.MerchantReference, adyenRefused
	case code == "AUTHORISATION" && s.AdyenManualCapture:
		r.event, r.orderID, r.sent = eventUnderWay, item.MerchantReference, adyenAuthorised
	case code == "AUTHORISATION":
		r.event, r.orderID = eventSucceeded, item.MerchantReference

	case code == "CAPTURE" && ok:
		r.event, r.captureID = eventSucceeded, id
	case code == "CAPTURE":
		r.event = eventFailed
	case code == "CAPTURE_FAILED":
		r.event, r.captureID, r.undoes = eventFailed, id, !s.AdyenManualCapture
	case ok && (code == "CANCELLATION" || code == "TECHNICAL_CANCEL" || code == "EXPIRE"):
		r.event, r.cancelled, r.undoes = eventFailed, true, !s.AdyenManualCapture

	case code == "CANCEL_OR_REFUND" && ok: // which of the two it was is not signed
		r.event, r.cancelled, r.refunds = eventVoided, true, []refund{{id: id, amount: amount, upTo: true}}
	case code == "REFUND" && ok:
		refunded(refundSucceeded)
	case code == "REFUND":
		refunded(refundFailed)
	case code == "REFUND_FAILED", code == "REFUNDED_REVERSED":
		refunded(refundUndone)

	case !ok:
		return report{}, nil
	case code == "NOTIFICATION_OF_CHARGEBACK":
		disputed(id, order.DisputeOpened)
	case code == "CHARGEBACK":
		disputed(id, order.DisputeLost)
	case code == "CHARGEBACK_REVERSED", code == "ISSUER_RESPONSE_TIMEFRAME_EXPIRED", code == "PREARBITRATION_WON":
		disputed(id, order.DisputeWon)
	case code == "SECOND_CHARGEBACK", code == "PREARBITRATION_LOST":
		disputed(id+":2", order.DisputeLost)
	default:
		return report{}, nil
	}
	if r.event == eventFailed || r.event == eventVoided && item.Amount.Value == "" {
		return r, nil // these need no amount
	}
	return r, err
}
