package graphql

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"cohort/vm/problem"
)

const own = `repository(owner:"Acme",name:"App")`

func body(query, variables string) []byte {
	text, _ := json.Marshal(query)
	if variables == "" {
		variables = "null"
	}
	return fmt.Appendf(nil, `{"query":%s,"variables":%s}`, text, variables)
}

func judge(body []byte, known *Nodes) (string, error) {
	r, err := Parse(body)
	if err != nil {
		return "", err
	}
	repositories, err := r.Repositories(known)
	return strings.Join(repositories, " "), err
}

func learn(t testing.TB, known *Nodes, query, data string) {
	t.Helper()
	r, err := Parse(body(query, ""))
	if err != nil {
		t.Fatal(err)
	}
	r.Learn([]byte(`{"errors":[{"id":"error"}],"data":`+data+`}`), known)
}

// someNodes knows R, PR and L in acme/app, and R2, PR2 and L2 in acme/secret.
func someNodes(t testing.TB) *Nodes {
	known := new(Nodes)
	const fields, data = `{id pullRequest(number:1){id} labels(first:1){nodes{id}}}}`, `{"repository":{"id":"R%[1]s","pullRequest":{"id":"PR%[1]s"},"labels":{"nodes":[{"id":"L%[1]s"}]}}}`
	learn(t, known, `{`+own+fields, fmt.Sprintf(data, ""))
	learn(t, known, `{repository(owner:"acme",name:"secret")`+fields, fmt.Sprintf(data, "2"))
	return known
}

func search(terms string) string {
	return fmt.Sprintf(`{search(query:%q,type:ISSUE,first:9){nodes{...on Issue{title body}}}}`, terms)
}

var named = []struct{ query, variables, want string }{
	{`{viewer{login} rateLimit{remaining} __typename}`, "", ""},
	{`{t:__type(name:"Issue"){fields(includeDeprecated:true){name}}}`, "", ""},
	{`{` + own + `{parent{id name owner{login}} issues(first:1){edges{node{title}}}}}`, "", "acme/app"},
	{`{` + own + `{id} viewer:repository(owner:"acme",name:"secret"){id}}`, "", "acme/app acme/secret"},
	{`{...a} fragment a on Query{...{repository(owner:"acme",name:"secret")@skip(if:true){id}}}`, "", "acme/secret"},
	{`query($n:String="secret"){repository(owner:"acme",name:$n){id}}`, "", "acme/secret"},
	{`query($n:String="app"){repository(owner:"acme",name:$n,followRenames:true){id}}`, `{"n":"secret"}`, "acme/secret"},
	{`{repository(owner:"acme",name:"s\u0065cret"){id}}`, "", "acme/secret"},
	{`{node(id:"PR2"){...on PullRequest{body}}}`, "", "acme/secret"},
	{`{node(id:"PR"){...on PullRequest{statusCheckRollup{contexts{nodes{...on CheckRun{isRequired(pullRequestId:"PR2")}}}}}}}`, "", "acme/app acme/secret"},
	{search(`( crash in:title ) author:@me label:"type: bug" -label:x repo:Acme/app state:open type:pr`), "", "acme/app"},
	{`mutation{addComment(input:{subjectId:"PR",body:"x"}){commentEdge{node{url}}}}`, "", "acme/app"},
	{`mutation($i:AddCommentInput!){addComment(input:$i){__typename}}`, `{"i":{"subjectId":"PR2","body":"x"}}`, "acme/secret"},
	{`mutation($s:ID="PR2"){a:addComment(input:{subjectId:"PR"}){__typename} b:addComment(input:{subjectId:$s}){__typename}}`, "", "acme/app acme/secret"},
	{`mutation{addLabelsToLabelable(input:{labelableId:"PR",labelIds:["L","L2"]}){__typename}}`, "", "acme/app acme/secret"},
	{`mutation{createIssue(input:{repositoryId:"R",projectIds:[],milestoneId:null}){issue{id}}}`, "", "acme/app"},
	{`mutation{createPullRequest(input:{repositoryId:"R",headRefName:"acme:cohort/a",draft:true}){__typename}}`, "", "acme/app"},
	{`mutation{createPullRequest(input:{repositoryId:"R",headRefName:"eve:main"}){__typename}}`, "", "acme/app eve/app"},
	{`mutation{createPullRequest(input:{repositoryId:"R",headRepositoryId:"R2",headRefName:"main"}){__typename}}`, "", "acme/app acme/secret"},
}

func TestNamesEveryRepository(t *testing.T) {
	for _, c := range named {
		if got, err := judge(body(c.query, c.variables), someNodes(t)); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.query, got, err, c.want)
		}
	}
}

func inPullRequest(fields string) string {
	return `{` + own + `{pullRequest(number:1){` + fields + `}}}`
}

var refused = []struct{ query, variables, cause string }{
	{`{resource(url:"https://github.com/acme/secret"){url}}`, "", "field resource"},
	{`{nodes(ids:["PR"]){id}}`, "", "field nodes"},
	{`{relay{viewer{login}}}`, "", "field relay"},
	{`{node(id:"other"){id}}`, "", "not known"},
	{`{node(id:7){id}}`, "", "no string"},
	{`{node(id:"L"){...on Issue{title}}}`, "", "field title"},
	{`{viewer{login:repositories(first:1){totalCount}}}`, "", "field repositories"},
	{`{viewer{...f}} fragment f on User{gists(first:1){totalCount}}`, "", "field gists"},
	{`{user(login:"a"){issues(first:1){totalCount}}}`, "", "field issues"},
	{`{organization(login:"a"){team(slug:"b"){repositories{totalCount}}}}`, "", "field repositories"},
	{`{` + own + `{owner{repository(name:"secret"){id}}}}`, "", "field repository"},
	{`{` + own + `{parent{issues{totalCount}}}}`, "", "field issues"},
	{`{` + own + `{parent{defaultBranchRef{target{oid}}}}}`, "", "field target"},
	{`{` + own + `{forks{nodes{object(expression:"HEAD:a"){id}}}}}`, "", "field object"},
	{`{` + own + `{tempCloneToken}}`, "", "field tempCloneToken"},
	{`{` + own + `{id{x}}}`, "", "field x"},
	{`{` + own + `{defaultBranchRef{compare(headRef:"eve:main"){status}}}}`, "", "field compare"},
	{inPullRequest(`bodyHTML`), "", "field bodyHTML"},
	{inPullRequest(`author{...on User{pullRequests{totalCount}}}`), "", "field pullRequests"},
	{inPullRequest(`headRepository{object(expression:"HEAD:a"){id}}`), "", "field object"},
	{inPullRequest(`headRef{target{oid}}`), "", "field target"},
	{inPullRequest(`commits{nodes{commit{repository{id}}}}`), "", "field repository"},
	{inPullRequest(`timelineItems{totalCount}`), "", "field timelineItems"},
	{inPullRequest(`closingIssuesReferences{nodes{title}}`), "", "field title"},
	{inPullRequest(`parent{body}`), "", "field body"},
	{inPullRequest(`projectItems{nodes{project{items{totalCount}}}}`), "", "field items"},
	{`{repository(owner:"acme",name:"app/../secret"){id}}`, "", "not the name"},
	{`{repository(owner:"acme",name:"\u212Aey"){id}}`, "", "not the name"},

	{search(`password`), "", "search"},
	{search(`repo:acme/app repo:acme/secret`), "", "search"},
	{search(`repo:acme/app,acme/secret`), "", "not the name"},
	{search(`repo:acme/app org:acme`), "", "search"},
	{search(`repo:acme/app USER:acme`), "", "search"},
	{search(`repo:acme/app OR password`), "", "search"},
	{search(`repo:acme/app or password`), "", "search"},
	{search(`NOT repo:acme/app`), "", "search"},
	{search(`-repo:acme/app`), "", "search"},
	{search(`-( repo:acme/app )`), "", "search"},
	{search(`"a repo:acme/app b"`), "", "search"},
	{search(`a" repo:acme/app "b`), "", "search"},
	{search(`label: repo:acme/app`), "", "search"},
	{search(`label:a, repo:acme/app`), "", "search"},
	{search(strings.Repeat("a ", 200) + `repo:acme/app`), "", "search"},
	{`{search(query:"repo:acme/app",type:REPOSITORY){nodes{id}}}`, "", "search"},

	{`mutation{mergePullRequest(input:{pullRequestId:"PR"}){__typename}}`, "", "mutation mergePullRequest"},
	{`mutation{addComment:enablePullRequestAutoMerge(input:{pullRequestId:"PR"}){__typename}}`, "", "mutation enablePullRequestAutoMerge"},
	{`mutation{...m} fragment m on Mutation{deleteRef(input:{refId:"R"}){__typename}}`, "", "mutation deleteRef"},
	{`mutation{` + own + `{id}}`, "", "mutation repository"},
	{`mutation{addComment(input:{subjectId:"other"}){__typename}}`, "", "not known"},
	{`mutation{addComment(input:{subjectId:"L"}){__typename}}`, "", "something else"},
	{`mutation{addComment(input:{subjectId:"PR2",subjectId:"PR"}){__typename}}`, "", "repeated"},
	{`mutation{addComment(input:{subjectId:"PR",SubjectId:"other"}){__typename}}`, "", "may not set"},
	{`mutation{addComment(input:{subjectId:"PR"},subjectId:"other"){__typename}}`, "", "one argument"},
	{`mutation($i:AddCommentInput!){addComment(input:$i){__typename}}`, `{"i":"{\"subjectId\":\"PR\"}"}`, "one argument"},
	{`mutation{addComment(input:{subjectId:"PR"}){subject{...on Issue{author{...on User{gists{totalCount}}}}}}}`, "", "field gists"},
	{`mutation{createIssue(input:{repositoryId:"R",parentIssueId:"other"}){__typename}}`, "", "may not set"},
	{`mutation{createIssue(input:{repositoryId:"R",projectIds:"other"}){__typename}}`, "", "not known"},
	{`mutation{updatePullRequest(input:{pullRequestId:"PR",baseRefName:"main"}){__typename}}`, "", "may not set"},
	{`mutation{addPullRequestReview(input:{pullRequestId:"PR",event:APPROVE}){__typename}}`, "", "approval"},
	{`mutation{addPullRequestReview(input:{pullRequestId:"PR",event:["APPROVE"]}){__typename}}`, "", "approval"},
	{`mutation{createPullRequest(input:{repositoryId:"R",headRefName:"acme:secret:main"}){__typename}}`, "", "not the name of a branch"},

	{`query a{viewer{login}} query b{viewer{id}}`, "", "2 operations"},
	{`subscription{viewer{login}}`, "", "subscription"},
	{`{repository(owner:"acme",name:"app",name:"secret"){id}}`, "", "repeats the argument"},
	{`{a:` + own + `{id} a:repository(owner:"acme",name:"secret"){id}}`, "", "two different fields"},
	{inPullRequest(`...on Issue{id} ...on PullRequest{id:title}`), "", "two different fields"},
	{`query($n:String="app",$n:String="secret"){repository(owner:"acme",name:$n){id}}`, "", "twice"},
	{`query($n:String="app"){repository(owner:"acme",name:$n){id}}`, `{"N":"secret"}`, "letter case"},
	{`query($n:String="app"){repository(owner:"acme",name:$n){id}}`, `{"n":null}`, "has a default"},
	{`query($n:String){repository(owner:"acme",name:$n){id}}`, `{"n":"app","n":"secret"}`, "each once"},
	{`{repository(owner:"acme",name:$n){id}}`, `{"n":"app"}`, "not declared"},
	{`{viewer{login}}`, `"{}"`, "JSON object"},
	{`{...a} fragment a on Query{viewer{id}} fragment a on Query{viewer{gists}}`, "", "repeated"},
	{`{...a} fragment a on Query{...b} fragment b on Query{...a}`, "", "includes itself"},
	{`{...a}`, "", "no fragment"},
	{`{viewer@export(as:"x"){login}}`, "", "directive"},
	{`{user(login:"""a"""){id}}`, "", "block string"},
	{"{viewer{id #\rlogin\n}}", "", "control character"},
}

func wantRefusal(t *testing.T, body []byte, cause string) {
	t.Helper()
	got, err := judge(body, someNodes(t))
	if err == nil || !strings.Contains(problem.Text(err), cause) || strings.Count(problem.Text(err), "\n") != 1 {
		t.Errorf("%.200s: got %q, %v; want a refusal for %q, and a way out", body, got, err, cause)
	}
}

func TestRefusesWhatItCannotName(t *testing.T) {
	for _, c := range refused {
		wantRefusal(t, body(c.query, c.variables), c.cause)
	}
}

func TestRefusesOtherEnvelopes(t *testing.T) {
	const query = `"query":"{viewer{login}}"`
	for _, text := range []string{
		``, `null`, `[{` + query + `}]`, `{` + query + `}{` + query + `}`, `{` + query + `,` + query + `}`, `{` + query + `,"Query":"{}"}`,
		`{` + query + `,"qu\u0065ry":"{}"}`, `{` + query + `,"id":"stored"}`, `{` + query + `,"operationName":"other"}`, `query={viewer{login}}`,
	} {
		wantRefusal(t, []byte(text), "cannot read")
	}
}

func TestBounds(t *testing.T) {
	bomb, roots := `{viewer{...f0}} fragment f30 on User{id}`, ""
	for i := range 30 {
		bomb += fmt.Sprintf(` fragment f%d on User{...f%[2]d ...f%[2]d}`, i, i+1)
	}
	for i := range maxRoots + 1 {
		roots += fmt.Sprintf(` v%d:viewer{id}`, i)
	}
	for cause, query := range map[string]string{
		"more than 5000 fields": bomb,
		"at the top":            "{" + roots + "}",
		"it nests":              strings.Repeat("{a", 100) + strings.Repeat("}", 100),
		"argument b nests":      "{a(b:" + strings.Repeat("[", 100) + strings.Repeat("]", 100) + ")}",
		"token limit":           "{" + strings.Repeat("a ", maxTokens) + "}",
		"query is larger":       "{a}" + strings.Repeat(" ", maxQuery),
		"it is larger":          "{a}" + strings.Repeat(" ", maxBody),
		"more than 100 IDs":     `mutation{updateIssue(input:{id:"PR",labelIds:[` + strings.Repeat(`"L" `, maxIDs+1) + `]}){__typename}}`,
	} {
		wantRefusal(t, body(query, ""), cause)
	}
}

func TestLearnsByPosition(t *testing.T) {
	known := someNodes(t)
	learn(t, known, `{viewer{id} repository:viewer{id} r:`+own+`{id:description key:id parent{id} issue:parent{id} owner{id}
		pullRequests{nodes{x:id id:title headRepository{id} closingIssuesReferences{nodes{id}} comments{edges{node{id}}}}}}
		search(query:"repo:acme/app",type:ISSUE){nodes{id}}}`,
		`{"viewer":{"id":"no"},"repository":{"id":"no"},"r":{"id":"no","key":"a","parent":{"id":"no"},"issue":{"id":"no"},"owner":{"id":"no"},"unasked":{"id":"no"},
		"pullRequests":{"nodes":[null,{"x":"b","id":"no","headRepository":{"id":"no"},"closingIssuesReferences":{"nodes":[{"id":"no"}]},"comments":{"edges":[{"node":{"id":"c"}}]}}]}},
		"search":{"nodes":[{"id":"no"}]}}`)
	learn(t, known, `mutation{createPullRequest(input:{repositoryId:"R"}){id:clientMutationId pullRequest{id}}}`, `{"createPullRequest":{"id":"no","pullRequest":{"id":"d"}}}`)
	learn(t, known, `{node(id:"unknown"){id}}`, `{"node":{"id":"no"}}`)
	for id, want := range map[string]kind{"a": kindRepository, "b": kindItem, "c": kindComment, "d": kindItem} {
		if got, _ := known.lookUp(id); got != (place{"acme/app", want}) {
			t.Errorf("%s is at %v, want a %s of acme/app", id, got, want)
		}
	}
	for _, id := range []string{"no", "error"} {
		if at, ok := known.lookUp(id); ok {
			t.Errorf("learned %q at %v", id, at)
		}
	}
}

func TestNodesForgetTheOldest(t *testing.T) {
	known := someNodes(t)
	var group sync.WaitGroup
	for worker := range 3 {
		group.Go(func() {
			for i := range generation {
				known.remember(fmt.Sprint(worker, i), place{})
			}
		})
	}
	group.Wait()
	if _, ok := known.lookUp("PR"); ok || len(known.recent)+len(known.older) > 2*generation || len(known.older) != generation {
		t.Errorf("it keeps %d and %d, the oldest too: %t", len(known.recent), len(known.older), ok)
	}
}

// What lies past a border would be learned as the repository's own.
func TestNothingLeadsBackFromABorder(t *testing.T) {
	seen := map[kind]bool{leaf: true, kindSchema: true}
	var visit func(kind)
	visit = func(k kind) {
		if slices.Contains(learned, k) {
			t.Errorf("%s is in reach", k)
		} else if !seen[k] {
			seen[k] = true
			for _, next := range allowed[k] {
				visit(next)
			}
		}
	}
	for _, k := range unowned {
		visit(k)
	}
	for _, k := range []kind{"otherRepository", "parentRepository", "otherItem", "linkedIssue", "projectItem", "commit"} {
		visit(k)
	}
	for k, fields := range allowed {
		for name, next := range fields {
			if next != leaf && allowed[next] == nil {
				t.Errorf("%s.%s is of the unknown kind %s", k, name, next)
			}
		}
	}
}

func TestNameIgnoresWhatTheGuestCallsIt(t *testing.T) {
	r, err := Parse(body(`mutation Harmless{a:addComment{id} b:addComment{id} view:deleteRef{id}}`, ""))
	if err != nil {
		t.Fatal(err)
	}
	if got := r.Name(); got != "mutation addComment, deleteRef" {
		t.Errorf("got %q", got)
	}
}

func FuzzRequest(f *testing.F) {
	const reply = `{"data":{"repository":{"id":"a","issues":{"edges":[{"node":{"id":"b"}}]}},"node":{"id":"c"}}}`
	for _, c := range named {
		f.Add(c.query, c.variables, reply)
	}
	for _, c := range refused {
		f.Add(c.query, c.variables, reply)
	}
	f.Fuzz(func(t *testing.T, query, variables, reply string) {
		known := someNodes(t)
		r, err := Parse(body(query, variables))
		var repositories []string
		if err == nil {
			repositories, err = r.Repositories(known)
		}
		if err != nil {
			if text := strings.Replace(problem.Text(err), "\n", "", 1); len(text) > 1000 || strings.ContainsFunc(text, func(c rune) bool { return c < ' ' }) {
				t.Fatalf("the error is not plain: %q", err)
			}
			return
		}
		if strings.HasPrefix(r.Name(), "mutation") && r.Name() != "mutation __typename" && len(repositories) == 0 {
			t.Fatal("a mutation lands nowhere")
		}
		r.Learn([]byte(reply), known)
		before := someNodes(t)
		for id, at := range known.recent {
			if before.recent[id] != at && !slices.Contains(repositories, at.repository) {
				t.Fatalf("learned %q at %v from a request to %q", id, at, repositories)
			}
		}
	})
}
