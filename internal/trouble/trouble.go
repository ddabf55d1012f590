// Package trouble keeps what is wrong just now, from the parts that notice it to those that show it.
package trouble

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Board holds at most one problem for each topic. Its zero value is empty. The program's own code names the topics, which bounds them.
type Board struct {
	mu       sync.Mutex
	problems map[string]problem
}

type problem struct {
	err   error
	until time.Time // zero if it lasts until it is cleared
}

// Set posts the topic's problem until Clear, and reports whether the topic had none.
func (b *Board) Set(topic string, err error) bool { return b.post(topic, problem{err: err}) }

// SetFor is Set for a problem whose end nobody may notice. It goes by itself, unless it is set again.
func (b *Board) SetFor(topic string, err error, lasts time.Duration) bool {
	return b.post(topic, problem{err, time.Now().Add(lasts)})
}

func (b *Board) post(topic string, p problem) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	isNew := b.getLocked(topic) == nil
	if b.problems == nil {
		b.problems = map[string]problem{}
	}
	b.problems[topic] = p
	return isNew
}

// Clear removes the topic's problem.
func (b *Board) Clear(topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.problems, topic)
}

// Get returns the topic's problem, or nil.
func (b *Board) Get(topic string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.getLocked(topic)
}

func (b *Board) getLocked(topic string) error {
	p := b.problems[topic]
	if !p.until.IsZero() && time.Now().After(p.until) {
		return nil
	}
	return p.err
}

// Err returns all problems in one line, each text once, or nil.
func (b *Board) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var texts []string
	for _, topic := range slices.Sorted(maps.Keys(b.problems)) {
		if err := b.getLocked(topic); err != nil && !slices.Contains(texts, err.Error()) {
			texts = append(texts, err.Error())
		}
	}
	if texts == nil {
		return nil
	}
	return errors.New(strings.Join(texts, "; "))
}
