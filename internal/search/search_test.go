package search_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft-mcp/weft/internal/search"
	"github.com/weft-mcp/weft/internal/words"
)

var tools = []search.Document{
	{Name: "git__listPullRequests", Summary: "Lists the pull requests of a repository."},
	{Name: "git__create_pull_request", Summary: "Opens a pull request."},
	{Name: "git__merge", Summary: "Merges a branch.", Details: "Use it after you create a pull request."},
	{Name: "web__getHTTPStatus"},
	{Name: "fs__delete-directory", Details: "Needs the recursive option."},
	{Name: "cn__weather", Summary: "查询天气预报"},
}

func TestFindRanks(t *testing.T) {
	index := search.New(tools)
	for query, best := range map[string]int{
		"list pull requests": 0, "list_pull_requests": 0, "creating a pull request": 1, "createPullRequest": 1, "merge": 2,
		"http status": 3, "remove a folder": 4, "recurs": 4, "天气": 5,
	} {
		assert.Equal(t, []int{best}, index.Find(query, 1), query)
	}
	assert.Equal(t, []int{1, 0, 2}, index.Find("open pull request", 5))
	assert.Empty(t, index.Find("the zebra", 5))
	assert.Empty(t, search.New(nil).Find("any", 5))
}

func TestWords(t *testing.T) {
	assert.Equal(t, []string{"get", "http", "status", "v2", "list", "urls", "naïve"}, words.Split("getHTTPStatus_v2 listURLs-naïve"))
}

func FuzzFind(f *testing.F) {
	f.Add("getURLs", "get urls")
	f.Fuzz(func(t *testing.T, name, query string) {
		assert.LessOrEqual(t, len(search.New(append([]search.Document{{Name: name}}, tools...)).Find(query, 2)), 2)
	})
}
