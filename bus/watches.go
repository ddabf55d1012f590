package bus

import "sync"

// MaxWatches bounds the watches of one edge, and those of one instance.
// They last as long as their streams, so they are counted apart from calls, which they would crowd out.
const MaxWatches = 100_000

// WatchCount shares MaxWatches among users. A user gets another only while it holds fewer than are free,
// which leaves room for those who have few. The anonymous user is everyone, and may hold all.
type WatchCount struct {
	mu     sync.Mutex
	total  int
	byUser map[string]int
}

// HasRoom reports whether Add would succeed just now.
func (w *WatchCount) HasRoom(user string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hasRoom(user)
}

func (w *WatchCount) hasRoom(user string) bool {
	free := MaxWatches - w.total
	return free > 0 && (user == Anonymous || w.byUser[user] < free)
}

// Add reports whether the user may have one more watch. If so, Remove must follow.
func (w *WatchCount) Add(user string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.hasRoom(user) {
		return false
	}
	if w.byUser == nil {
		w.byUser = map[string]int{}
	}
	w.total++
	w.byUser[user]++
	return true
}

// Remove undoes Add.
func (w *WatchCount) Remove(user string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total--
	if w.byUser[user]--; w.byUser[user] == 0 {
		delete(w.byUser, user)
	}
}
