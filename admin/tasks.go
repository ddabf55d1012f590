package admin

import "github.com/weft-mcp/weft/admin/api"

func (a *Admin) serveTasks(r *request) (any, error) {
	page, next, err := a.tasks.List(r.Context(), uint64(r.number("cursor", 0)), max(r.limit(), 1))
	listed := api.Tasks{Tasks: []api.Task{}, NextCursor: next}
	for _, task := range page {
		listed.Tasks = append(listed.Tasks, api.Task{
			ID: task.ID, User: task.User, Service: task.Service, Tool: task.Tool, State: string(task.Phase),
			Message: withoutSecrets(task.Message, nil), Created: task.Created, Updated: task.Updated, Expires: task.Expires,
		})
	}
	return listed, err
}
