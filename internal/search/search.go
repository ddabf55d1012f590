// Package search ranks tools for a few words of query, with BM25 over weighted fields.
package search

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kljensen/snowball/english"

	"github.com/weft-mcp/weft/internal/words"
)

// Document is what is known of one tool.
type Document struct{ Name, Title, Summary, Details string }

const (
	// saturation and lengthShare are BM25's k1 and b, at their customary values.
	saturation, lengthShare = 1.2, 0.75
	// A word counts for less if the query has only its beginning, or a word of like meaning.
	prefixWeight, synonymWeight = 0.4, 0.6

	maxQueryWords, maxCompletions, maxFieldSize = 32, 16, 4 << 10
)

// fieldWeights follows the order of a Document's fields.
var fieldWeights = [...]float32{3, 2, 1.5, 0.5}

// Index is immutable.
type Index struct {
	postings map[string][]posting
	terms    []string // sorted
	names    map[string][]int32
	size     int
}

type posting struct {
	document int32
	score    float32
}

// New indexes documents. Find names them by their place.
func New(documents []Document) *Index {
	index := &Index{postings: map[string][]posting{}, names: map[string][]int32{}, size: len(documents)}
	stems, fields := stemmer{}, make([][len(fieldWeights)][]string, len(documents))
	var meanLength [len(fieldWeights)]float32
	for i, d := range documents {
		for f, text := range [...]string{d.Name, d.Title, d.Summary, d.Details} {
			fields[i][f] = stems.terms(text[:min(len(text), maxFieldSize)])
			meanLength[f] += float32(len(fields[i][f])) / float32(len(documents))
		}
		// A name is found whole, with or without its service.
		_, own, _ := strings.Cut(d.Name, "__")
		for _, name := range []string{d.Name, own} {
			index.names[joined(name)] = append(index.names[joined(name)], int32(i))
		}
	}
	frequencies := map[string]float32{}
	for i := range fields {
		clear(frequencies)
		for f, terms := range fields[i] {
			for _, term := range terms {
				frequencies[term] += fieldWeights[f] / (1 - lengthShare + lengthShare*float32(len(terms))/max(meanLength[f], 1))
			}
		}
		for term, frequency := range frequencies {
			index.postings[term] = append(index.postings[term], posting{int32(i), frequency / (saturation + frequency)})
		}
	}
	index.terms = slices.Sorted(maps.Keys(index.postings))
	return index
}

func joined(name string) string { return strings.Join(words.Split(name), " ") }

// Find returns the places of the best documents, best first.
func (x *Index) Find(query string, limit int) []int {
	query = query[:min(len(query), maxFieldSize)]
	terms := stemmer{}.terms(query)
	terms = slices.Compact(slices.Sorted(slices.Values(terms[:min(len(terms), maxQueryWords)])))
	scores, best := make([]float32, x.size), make([]float32, x.size)
	for _, term := range terms {
		// Of the ways in which a document has a word, only the best counts.
		for variant, weight := range x.variants(term) {
			weight *= x.rarity(variant)
			if len(x.postings[term]) > 0 {
				weight = min(weight, x.rarity(term))
			}
			for _, p := range x.postings[variant] {
				if score := weight * p.score; score > best[p.document] {
					scores[p.document] += score - best[p.document]
					best[p.document] = score
				}
			}
		}
		clear(best)
	}
	if name := joined(query); name != "" {
		for _, document := range x.names[name] {
			scores[document] += 1000
		}
	}
	return top(scores, limit)
}

func (x *Index) rarity(term string) float32 {
	having := float64(len(x.postings[term]))
	return float32(math.Log(1 + (float64(x.size)-having+0.5)/(having+0.5)))
}

// variants returns the terms that stand for one of a query, with their weights.
func (x *Index) variants(term string) map[string]float32 {
	variants := map[string]float32{}
	if len(term) >= 3 {
		start, _ := slices.BinarySearch(x.terms, term)
		for _, longer := range x.terms[start:min(len(x.terms), start+maxCompletions)] {
			if strings.HasPrefix(longer, term) {
				variants[longer] = prefixWeight
			}
		}
	}
	for _, synonym := range synonyms()[term] {
		variants[synonym] = synonymWeight
	}
	variants[term] = 1
	return variants
}

func top(scores []float32, limit int) []int {
	found := make([]int, 0, limit+1)
	for i, score := range scores {
		if score > 0 && (len(found) < limit || score > scores[found[limit-1]]) {
			at, _ := slices.BinarySearchFunc(found, i, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), a-b) })
			found = slices.Insert(found, at, i)[:min(len(found)+1, limit)]
		}
	}
	return found
}

// stemmer remembers stems, since a catalog repeats a few thousand words.
type stemmer map[string]string

func (s stemmer) terms(text string) []string {
	terms := slices.DeleteFunc(words.Split(text), func(word string) bool { return fillers[word] })
	for i, word := range terms {
		stem, ok := s[word]
		if !ok {
			stem = english.Stem(word, true)
			s[word] = stem
		}
		terms[i] = stem
	}
	return terms
}
