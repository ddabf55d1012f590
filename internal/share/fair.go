package share

// Anonymous is the user of every caller while authentication is off.
const Anonymous = "anonymous"

// Fair is the Limit for whatever users share. A user may hold as much as then stays free, rounded up. So one user gets
// half of the capacity, the next half of the rest, and so on, and there is room for whoever holds little.
// The anonymous user is everyone, and may hold all.
func Fair(user string, capacity int) Limit {
	return func(held, total int) bool {
		return total <= capacity && (user == Anonymous || held-1 <= capacity-total)
	}
}

// IsWithin reports whether Fair would let a user hold that much if nobody else held any.
// It is for what hurts a user, such as the loss of a result, and so must not depend on what others do.
func IsWithin(user string, held, capacity int) bool { return Fair(user, capacity)(held, held) }
