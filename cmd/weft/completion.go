package main

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/weft-mcp/weft/admin/api"
)

type completion struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completion) Help() string {
	return examples("", `source <(weft completion bash)   # in ~/.bashrc`, `source <(weft completion zsh)    # in ~/.zshrc, after compinit`,
		"weft completion fish > ~/.config/fish/completions/weft.fish")
}

// Each script passes the words so far to "weft complete". None lets the shell expand what comes back.
var scripts = map[string]string{
	"bash": `_weft() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do COMPREPLY+=("$word"); done < <(weft complete "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null)
  [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null
  return 0
}
complete -o default -F _weft weft`,
	"zsh": `_weft() {
  local -a found=(${(f)"$(weft complete "${(@)words[1,CURRENT]}" 2>/dev/null)"})
  if (( ! $#found )); then _files; elif [[ $found[1] == *= ]]; then compadd -S '' -a found; else compadd -a found; fi
}
compdef _weft weft`,
	"fish": `complete -c weft -f -a '(weft complete (commandline -opc) (commandline -ct | string collect -a) 2>/dev/null)'
complete -c weft -n '__fish_seen_subcommand_from check' -F`,
}

func (c *completion) Run(out *output) error {
	out.print(scripts[c.Shell])
	return nil
}

// complete prints the ways to finish the last word of a command line.
type complete struct {
	Words []string `arg:"" optional:""`
}

func (c *complete) Run(ctx context.Context, parsed *kong.Context, out *output) error {
	if len(c.Words) < 2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	typed := c.Words[len(c.Words)-1]
	for _, word := range candidates(ctx, parsed.Model.Node, c.Words[1:len(c.Words)-1], typed) {
		// A server chooses some of these, and the shell would run what it inserts.
		if strings.HasPrefix(word, typed) && plainWord.MatchString(word) {
			out.print(word)
		}
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[\w.=-]+$`)

func candidates(ctx context.Context, node *kong.Node, before []string, typed string) (words []string) {
	flags, values := slices.Clone(node.Flags), map[string]string{}
	var arguments []string
	for i := 0; i < len(before); i++ {
		name, value, hasValue := strings.Cut(before[i], "=")
		if at := slices.IndexFunc(flags, func(f *kong.Flag) bool { return "--"+f.Name == name }); at >= 0 {
			if values[name] = value; !hasValue && !flags[at].IsBool() {
				if i++; i == len(before) {
					return flags[at].EnumSlice()
				}
				values[name] = before[i]
			}
		} else if at := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == name }); at >= 0 {
			node = node.Children[at]
			flags = append(flags, node.Flags...)
		} else {
			arguments = append(arguments, before[i])
		}
	}
	if strings.HasPrefix(typed, "-") {
		for _, flag := range flags {
			words = append(words, "--"+flag.Name)
		}
		return words
	}
	for _, child := range node.Children {
		if !child.Hidden {
			words = append(words, child.Name)
		}
	}
	if len(node.Positional) == 0 {
		return words
	}
	argument := node.Positional[min(len(arguments), len(node.Positional)-1)]
	e, err := newEdge(cmp.Or(values["--url"], os.Getenv("WEFT_URL"), defaultURL), cmp.Or(values["--token"], os.Getenv("WEFT_TOKEN")))
	if argument.Enum != "" || err != nil {
		return argument.EnumSlice()
	}
	return e.namesFor(ctx, argument.Name, arguments)
}

// namesFor asks the edge what an argument can be. With no answer there is nothing to offer.
func (e *edge) namesFor(ctx context.Context, argument string, before []string) (names []string) {
	switch argument {
	case "service", "kind":
		var fabric api.Status
		_ = e.get(ctx, "status", nil, &fabric)
		for _, service := range fabric.Services {
			if argument == "service" || service.Fleet {
				names = append(names, service.Name)
			}
		}
	case "tool", "query":
		all, _ := e.listTools(ctx)
		for _, tool := range all {
			names = append(names, tool.Name)
		}
	case "key=value":
		all, _ := e.listTools(ctx)
		for name := range newSchema(definitionOf(all, before[0]).Object("inputSchema")).properties() {
			names = append(names, name+"=")
		}
	}
	return names
}
