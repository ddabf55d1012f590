// Package words splits names and prose into words.
package words

import (
	"strings"
	"unicode"
)

// Split returns the words of a text in lower case. It also splits camelCase,
// snake_case and kebab-case: "getHTTPStatus_v2" is get, http, status, v2.
// Each character of a script that has no spaces is a word.
func Split(text string) []string {
	var all []string
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) }) {
		runes, start := []rune(field), 0
		for i := 1; i <= len(runes); i++ {
			if i == len(runes) || beginsWord(runes, i) {
				all, start = append(all, strings.ToLower(string(runes[start:i]))), i
			}
		}
	}
	return all
}

func beginsWord(runes []rune, i int) bool {
	if isIdeograph(runes[i]) || isIdeograph(runes[i-1]) {
		return true
	}
	if !unicode.IsUpper(runes[i]) {
		return false
	}
	// The last capital of HTTPStatus begins a word, but not that of URLs.
	rest := runes[i+1:]
	isPlural := len(rest) > 0 && rest[0] == 's' && (len(rest) == 1 || !unicode.IsLower(rest[1]))
	return !unicode.IsUpper(runes[i-1]) || len(rest) > 0 && unicode.IsLower(rest[0]) && !isPlural
}

func isIdeograph(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)
}
