//go:build long

package test

import (
	"net/http"
	"slices"
	"testing"

	"cohort/test/mock"
	"cohort/test/rig"
)

const qwenHost = "dashscope-intl.aliyuncs.com"

// furtherHosts has the hosts that the mock must also answer to for some agents.
var furtherHosts = map[string][]string{"copilot": mock.CopilotHosts, "pi": nil, "qwen": {qwenHost}}

// newFurtherAgentStory is a user with a clone from GitHub, and an agent whose hosts lead to the mock.
func newFurtherAgentStory(t *testing.T, agent string, hosts ...string) (s agentStory, project string) {
	s = newAgentStory(t, hosts...)
	s.SetSecret(s.profile(agent).Key().Secret, modelKey)
	project = s.Project(agent, "notes.txt", "before\n", "cohort.toml", "agent = '"+agent+"'\n"+s.model.Rules()+s.model.Allow(hosts...))
	s.Script(project, "git init -q; git remote add origin https://github.com/acme/app.git; git add .; git -c user.name=Me -c user.email=me@example.com commit -qm First")
	return s, project
}

func TestLongFurtherAgents(t *testing.T) {
	t.Parallel()
	for agent, hosts := range furtherHosts {
		t.Run(agent, func(t *testing.T) {
			s, project := newFurtherAgentStory(t, agent, hosts...)
			s.Run("up", project, "--backend", "container", "--yes")
			first := s.Run("agent", "ask", agent, "--", "-"+mock.Prompt("node --version >node.txt"))
			rig.Equal(t, "the answer", first, mock.Answer)
			rig.Equal(t, "the Node that its commands get", s.Sh(agent, "cat node.txt"), s.Sh(agent, "node --version"))
			rig.Contains(t, s.Run("agent", "ask", agent, "--continue", "and the follow-up"), mock.Answer)
			rig.Equal(t, "whether the follow-up had the conversation", s.model.Heard("node.txt", "and the follow-up"), true)

			pane := s.takeTurn(agent)
			s.checkKey(agent)
			s.Run("stop", agent)
			s.Run("resume", agent)
			s.waitStatus(pane, "idle")
			rig.Eventually(t, func() error { return s.showsAfterRestart(pane, "/tmp/gone") })
			s.Run("pane", "kill", pane)

			task := s.Run("task", project, mock.Prompt("echo tried >task.txt"))
			s.waitStatus(s.Panes(task)[0], "done")
			rig.Equal(t, "the task's file", s.Sh(task, "cat task.txt"), "tried")

			s.checkRequests(s.profile(agent))
			for _, decision := range slices.Concat(s.Decisions(agent), s.Decisions(task)) {
				if decision.Verdict != "allow" {
					t.Errorf("the agent was denied %s%s", decision.Host, decision.Path)
				}
			}
		})
	}
}

// These tools refuse a name whose address is not public.
func TestLongAgentsFetchPages(t *testing.T) {
	t.Parallel()
	for agent, hosts := range map[string][]string{"gemini": nil, "copilot": mock.CopilotHosts, "qwen": {qwenHost}} {
		t.Run(agent, func(t *testing.T) {
			s, project := newFurtherAgentStory(t, agent, append([]string{mock.PageHost}, hosts...)...)
			s.Run("up", project, "--backend", "container", "--yes")
			s.Run("agent", "ask", agent, mock.Prompt("https://"+mock.PageHost+"/page"))
			rig.Equal(t, "whether it asked for the page", slices.ContainsFunc(s.model.Requests(), func(r mock.Request) bool {
				return r.Method == http.MethodGet && r.Host == mock.PageHost
			}), true)
			rig.Equal(t, "whether the model got the page", s.model.Heard(mock.Page, ""), true)
		})
	}
}
