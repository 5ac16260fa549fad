package payment

import (
	"cmp"
	"encoding/json"
)

// readAlipay reads a trade notification. A refund has no status of its own: a
// partial one repeats TRADE_SUCCESS, and a full one closes the trade as a timeout does.
func readAlipay(_ Settings, data []byte) (r report, err error) {
	var form map[string]string
	if err := json.Unmarshal(data, &form); err != nil {
		return r, err
	}
	status := form["trade_status"]
	if status != "TRADE_SUCCESS" && status != "TRADE_FINISHED" && status != "TRADE_CLOSED" {
		return r, nil
	}
	// total_amount is the order's price, in trans_currency if there is one. The other
	// amounts are what the buyer paid and the seller got, after coupons and conversion.
	r = report{paymentID: form["trade_no"], orderID: form["out_trade_no"], currency: cmp.Or(form["trans_currency"], "CNY")}
	// refund_fee is a running total, so out_biz_no, which names the last refund
	// alone, cannot serve as its id.
	if r.total, err = decimal("refund_fee", cmp.Or(form["refund_fee"], "0"), r.currency); err != nil {
		return r, err
	}
	r.amount, err = decimal("total_amount", form["total_amount"], r.currency)
	switch {
	case r.total > 0:
		r.event, r.proves, err = eventRefunded, err == nil, nil
	case status != "TRADE_CLOSED":
		r.event = eventSucceeded
	case form["gmt_refund"] != "":
		r.event, r.proves, r.total = eventRefunded, true, r.amount
	default:
		r.event, err = eventFailed, nil
	}
	return r, err
}
