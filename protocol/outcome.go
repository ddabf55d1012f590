package protocol

// How a request can end, beside the reasons. Logs, metrics and traces share these words.
const (
	OutcomeOK            = "ok"
	OutcomeToolError     = "tool_error" // a result with isError
	OutcomeInputRequired = "input_required"
	OutcomeError         = "error" // a JSON-RPC error
	OutcomeCancelled     = "cancelled"
)

// OutcomeOf returns one of the outcomes, or a Reason, for a request that has an error or
// else a response. A server cannot make up another, so the word is fit for a label.
func OutcomeOf(response *Message, err error) string {
	if err == nil {
		err = response.Err()
	}
	switch {
	case err != nil && AsError(err).Code == CodeCancelled:
		return OutcomeCancelled
	case err != nil:
		return reasonOr(AsError(err).Data.Text("reason"), OutcomeError)
	case response.Is("isError"):
		return reasonOr(response.Meta().Text(MetaReason), OutcomeToolError)
	case response.NeedsInput():
		return OutcomeInputRequired
	}
	return OutcomeOK
}

func reasonOr(reason, otherwise string) string {
	if Reason(reason).IsKnown() {
		return reason
	}
	return otherwise
}
