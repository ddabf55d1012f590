package search

import (
	"strings"
	"sync"
)

// fillers say nothing about a tool. Words such as "on", "off", "up" and "back" do, so they stay.
var fillers = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq("a an and are as at be by can could do does for from has have how i if in into is it its my of or our " +
		"please s should so some that the their them there these this those to want was we what when which will with would you your") {
		set[word] = true
	}
	return set
}()

// alike are words that tools and their users use for one another.
var alike = []string{
	"create add new make insert",
	"delete remove drop erase destroy",
	"update edit modify change set patch",
	"get read fetch retrieve show view",
	"list show enumerate",
	"search find lookup query",
	"run execute launch start",
	"stop cancel terminate kill abort",
	"send post publish",
	"write save store",
	"open navigate visit",
	"directory folder dir",
	"repository repo",
	"database db",
	"documentation docs",
	"configuration config settings",
	"image picture photo",
	"issue ticket bug",
	"user member person people",
	"email mail",
}

// synonyms maps each stem to those of like meaning.
var synonyms = sync.OnceValue(func() map[string][]string {
	byStem := map[string][]string{}
	for _, group := range alike {
		stems := stemmer{}.terms(group)
		for _, stem := range stems {
			byStem[stem] = append(byStem[stem], stems...)
		}
	}
	return byStem
})
